/* What goes into the span builder. Times are CLOCK_MONOTONIC nanoseconds. */
#ifndef LIB_MODEL_EVENT_H
#define LIB_MODEL_EVENT_H

#include "lib/base/text.h"

#define MAX_MODULES 4096
#define MAX_STACK_BYTES 16384 /* of the text in all parts of one stack */

enum event_kind {
    /* Markers: each counts as one event of the trace. */
    EVENT_UNKNOWN,
    EVENT_BEGIN,
    EVENT_END,
    EVENT_ARGUMENT,    /* name is the key */
    EVENT_ASYNC_BEGIN, /* paired by value: a number or a string */
    EVENT_ASYNC_END,
    EVENT_INSTANT,
    EVENT_LOG,
    EVENT_COUNTER,
    EVENT_FLOW_OUT,
    EVENT_FLOW_IN,
    EVENT_PAUSE,
    EVENT_RESUME,
    EVENT_SNAPSHOT,

    /* News about the traced processes. */
    EVENT_THREAD, /* new or renamed; time is its birth, and group the name of its process */
    EVENT_GAP,    /* `number` markers are missing from time to until; thread 0 means unknown */
    EVENT_EXEC,
    EVENT_THREAD_EXIT,
    EVENT_PROCESS_EXIT, /* number is its status from wait(), or 0 if unknown */
    EVENT_BLIND, /* the file `name` had no probes from time to until (0: not yet); text says why */
    EVENT_HOST,  /* first, if known: name and kernel (text); number is the wall clock at time */

    /* News from the scheduler, about threads with HINT_SCHEDULED. */
    EVENT_OFF_CPU,    /* it left `cpu`; number is its CPU time so far, and the hint says why */
    EVENT_ON_CPU,     /* it got `cpu`; number is its CPU time so far */
    EVENT_TICK,       /* it is still running; number is its CPU time so far */
    EVENT_WAKE,       /* by pid, tid and name, on `cpu`; no name means an interrupt */
    EVENT_WAIT,       /* it was blocked from time to until, and an EVENT_STACK says where */
    EVENT_STACK,      /* for the wait at time, in any order with it; number more parts follow */
    EVENT_SWITCH_GAP, /* `number` of these were lost, the last at until; thread 0 means any */
    /*
     * From before a flight recorder's window. A turn is as EVENT_ON_CPU, with the thread's sums
     * then. With a hint its switch was missed, and came after `until`; HINT_SLEEPS means that the
     * wake-up was missed too.
     */
    EVENT_CARRIED_TURN,
    /* The sums when the top span began, unless HINT_NO_BEGIN. Of its time, `number` is unknown. */
    EVENT_CARRIED_SUMS,

    /* News about the trace as a whole. */
    EVENT_UNFIRED, /* text lists attached probes that never fired; number more did not */
    EVENT_OPTIONS, /* text has the options that change how long spans seem; the last one holds */
    EVENT_SKIPPED, /* `number` events are missing from an imported file, or could not be used */
    EVENT_SKIPPED_ARGUMENTS, /* `number` of them, past a reader's cap */
};

enum value_type {
    VALUE_INT,
    VALUE_DOUBLE,
    VALUE_STRING,
};

/* Up to HINT_PAIRED: what a reader of finished spans knows, and live tracing cannot. */
enum hint {
    HINT_NONE,
    /* On an end, the span's flag. In the order of enum incomplete. Captures store these numbers. */
    HINT_NO_BEGIN,
    HINT_NO_END,
    HINT_ACROSS_GAP,
    HINT_FOR_NEXT, /* an argument of the thread's next async marker, instant or exact end */
    /*
     * A new thread whose ends all have begins, so needs no room for missing ones. On EVENT_HOST:
     * flows are paired already, and their ids mean nothing in another trace.
     */
    HINT_PAIRED,
    HINT_SCHEDULED, /* a new thread, on `cpu`, whose context switches are recorded */
    /* On leaving the CPU, unless the thread could have run on. */
    HINT_SLEEPS,
    HINT_UNINTERRUPTIBLE,
    /*
     * A marker that the flight recorder made, so its thread need not be running; a begin's number
     * is its children's time, and an async begin is not its thread's latest. On EVENT_BLIND: the
     * stretch before the window, which is no fault.
     */
    HINT_CARRIED,
    HINT_COUNT,
};

/*
 * A merge adds three things. HINT_PAIRED on a flow: its other end is on another clock, so may seem
 * to come first. HINT_NO_END on a thread's exit: only its own trace has ended. And on EVENT_THREAD,
 * text is the host, and number holds the real pid above the real tid.
 */

/* With `exact`, HINT_FOR_NEXT on an instant: it is not drawn. HINT_PAIRED on an end: keep the name.
 */

/* A thread's scheduler counts at one time. Only differences mean anything. */
struct sched_sums {
    uint64_t cpu, blocked, switches;
};

/* A process's use so far, as getrusage() counts it. */
struct memory_use {
    uint64_t max_rss_kb, minor_faults, major_faults;
};

/* Strings are borrowed, and within the limits of text.h. */
struct event {
    enum event_kind kind;
    enum value_type type;
    bool scoped; /* on EVENT_THREAD: the program chose the name */
    bool paused;
    bool has_memory; /* begin and end only */
    bool extra;      /* one more event from the same firing, so it does not count as a marker */
    bool exact;      /* from a spec. As a scope's end, it closes its origin's span or none */
    uint8_t cut;     /* how many of its strings were shortened */
    uint16_t module;
    uint32_t thread; /* a serial number, never reused */
    union {
        uint32_t origin; /* begin, end: the function that fired it, or 0 */
        uint32_t losses; /* async: differs between two markers if any was lost in between */
        uint32_t cpu;
    };
    uint64_t time;
    union {
        uint64_t number;
        double real;
    };
    struct text name, group, text;
    union {
        struct memory_use memory;
        struct sched_sums sums;
    };
    /* Optional: where the builder may keep a note until name or group changes, which clears it. */
    void **memo;

    /* Only in news. */
    uint32_t process; /* a serial number */
    uint32_t pid, tid;
    uint64_t until;

    /* On markers, only in specs and imported traces, which also give async begins, instants and
     * counters a group. */
    uint8_t hint;
};

#endif
