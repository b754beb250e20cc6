/* SPDX-License-Identifier: MIT */
/*
 * Reads a saved trace (a .tbpf capture, or Chrome JSON, plain or gzip) and hands its spans to your
 * sink. Link with -ltracebpf. It keeps no state between calls, so threads may read at once.
 *
 * Structs only ever grow at the end, and start with their size. Zero those that you make, and set
 * `size` to their sizeof. In those that you are passed, `size` tells which members are there.
 */
#ifndef TRACEBPF_TRACE_H
#define TRACEBPF_TRACE_H

#include <stddef.h>
#include <stdint.h>

#define TRACEBPF_API_ __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions may add values to these enums. */

enum tracebpf_value_type {
    TRACEBPF_VALUE_INT = 0,
    TRACEBPF_VALUE_DOUBLE = 1,
    TRACEBPF_VALUE_STRING = 2
};

/* An incomplete span's times are only what is certain: keep them out of statistics. */
enum tracebpf_incomplete {
    TRACEBPF_COMPLETE = 0,
    TRACEBPF_NO_BEGIN = 1,
    TRACEBPF_NO_END = 2,
    TRACEBPF_GAP = 3
};

enum tracebpf_message_kind {
    TRACEBPF_MESSAGE_ERROR = 1,   /* why the reading failed */
    TRACEBPF_MESSAGE_WARNING = 2, /* what is missing from the trace */
    TRACEBPF_MESSAGE_INFO = 4,    /* what was read */
    TRACEBPF_MESSAGE_DEBUG = 8    /* how far the reading has come */
};

struct tracebpf_argument {
    size_t size;
    const struct tracebpf_argument *next;
    const char *key;
    enum tracebpf_value_type type; /* which of the next three holds the value */
    int64_t integer;
    double real;
    const char *string;
};

/* Strings end in a NUL and are never NULL. They hold the traced program's bytes, UTF-8 or not. */
struct tracebpf_span {
    size_t size;
    const char *name, *group, *text;
    /* By the trace's clock, which in a capture is CLOCK_MONOTONIC. */
    uint64_t begin_ns, end_ns;
    /* For statistics. `end_ns - begin_ns` may be nanoseconds off, so that no times tie. */
    uint64_t duration_ns;
    uint64_t self_ns; /* the duration less its overhead and its children */
    uint32_t pid, tid;
    uint32_t depth; /* 1 at the top of a thread's stack; 0 if async, a timer or suspended */
    enum tracebpf_incomplete incomplete;
    const struct tracebpf_argument *arguments; /* a list, or NULL */
    const struct tracebpf_argument *async_key; /* what paired an async span or a timer, or NULL */
    const char *location;                      /* "file:line" of its begin, or empty */
    uint64_t overhead_ns; /* the estimated part of the duration that tracing added */
};

/* The callbacks run in the calling thread. What they are passed lasts only until they return. */
struct tracebpf_sink {
    size_t size;
    void *context;
    /* Optional. Called as each span ends, so children come first. Return non-zero to stop. */
    int (*span)(void *context, const struct tracebpf_span *span);
    /* Optional; the library itself never prints. A message is one line, safe for a terminal. */
    void (*log)(void *context, enum tracebpf_message_kind kind, const char *message);
    /* The kinds to log, or 0 for errors and warnings. $TRACEBPF_LOG_LEVEL overrides it. */
    uint64_t log_mask;
};

struct tracebpf_totals {
    size_t size;
    uint64_t begin_ns, end_ns, events;
    uint64_t spans, incomplete; /* the first includes the second */
    uint64_t lost;              /* markers that fired but were not recorded */
    uint64_t capped;            /* markers that a limit dropped or cut down */
    uint64_t blind_intervals;   /* stretches in which a file had no probes yet */
    /* 1 if those three are 0, and the trace has no gap and is not cut short. */
    uint64_t whole;
};

/*
 * Reads the whole trace. `totals` may be NULL, and is zeroed unless the result is 0.
 *
 * Returns 0, also for a cut or damaged file of which a part could be read; -ECANCELED if the sink
 * stopped it; -E2BIG if the sink sets a member that this version lacks; or another negative errno.
 */
TRACEBPF_API_ int tracebpf_read_file(const char *path, const struct tracebpf_sink *sink,
                                     struct tracebpf_totals *totals);

/* The same, from the descriptor's position. It may be a pipe, and is left open. */
TRACEBPF_API_ int tracebpf_read_fd(int fd, const struct tracebpf_sink *sink,
                                   struct tracebpf_totals *totals);

/* The library's version, such as "2.0.0". */
TRACEBPF_API_ const char *tracebpf_version(void);

#ifdef __cplusplus
}
#endif

#endif
