/* SPDX-License-Identifier: MIT */
/*
 * The markers of <tracebpf.h> as functions, for languages that cannot use its macros. Link with
 * -ltracebpf-markers, or load that library at run time.
 *
 * Strings end in a NUL and are not kept after the call. No function is variadic, allocates or
 * changes errno, and all are safe in any thread, after fork and in signal handlers.
 */
#ifndef TRACEBPF_MARKERS_H
#define TRACEBPF_MARKERS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* 1 while a tracer is attached, else 0. Test it before building a costly argument. */
int tracebpf_enabled(void);

/* Spans on this OS thread's stack. In tracebpf_end_ex, NULL keeps the field that the begin set. */
void tracebpf_begin(const char *name);
void tracebpf_end(void);
void tracebpf_begin_ex(const char *name, const char *group, const char *text);
void tracebpf_end_ex(const char *name, const char *group, const char *text);

/* Values on the innermost span. */
void tracebpf_arg_int(const char *key, int64_t value);
void tracebpf_arg_double(const char *key, double value);
void tracebpf_arg_str(const char *key, const char *value);

/* Spans that may overlap and cross threads: use these in goroutines and asyncio tasks. */
void tracebpf_async_begin(const char *name, uint64_t id);
void tracebpf_async_end(const char *name, uint64_t id);
void tracebpf_timer_start(const char *name, const char *key);
void tracebpf_timer_stop(const char *name, const char *key);

/* Between these two, the thread works for that async span, which gets the spans that begin there.
 */
void tracebpf_async_enter(const char *name, uint64_t id);
void tracebpf_async_leave(void);

/* A point in time, a line of data (not a format) inside the current span, and a plotted number. */
void tracebpf_instant(const char *name);
void tracebpf_log(const char *line);
void tracebpf_counter(const char *name, double value);
void tracebpf_counter_int(const char *name, int64_t value);

/* An arrow from the current span to another. Ids are trace-wide, so never use pointers. */
void tracebpf_flow_out(uint64_t id);
void tracebpf_flow_in(uint64_t id);

/* The attached tracer leaves out this process's spans that begin between these two. */
void tracebpf_pause(void);
void tracebpf_resume(void);

/* Marks a moment worth keeping. */
void tracebpf_snapshot(const char *reason);

#ifdef __cplusplus
}
#endif

#endif
