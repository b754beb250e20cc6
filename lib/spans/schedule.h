/* What --sched keeps for each thread. */
#ifndef LIB_SPANS_SCHEDULE_H
#define LIB_SPANS_SCHEDULE_H

#include "lib/spans/state.h"

/* A marker that is preempted between its timestamp and its record arrives after later time slices.
 */
#define KEPT_SLICES 4
#define NOT_YET UINT64_MAX

/* The thread's sums at one time. */
struct sched_counts {
    uint64_t cpu, blocked, switches;
    bool known;
    uint64_t unknown; /* time off the CPU after a switch that the kernel did not report */
};

/* A stay on a CPU, and the time off it that follows. A tick that finds time stolen splits it. */
struct time_slice {
    uint64_t begin, end, woken;
    uint64_t kept_pace;  /* for how long, as ticks show, nothing was stolen from it */
    uint64_t ran_before; /* how long the same stay had lasted at `begin` */
    uint64_t charged;    /* CPU time, once it has ended */
    uint64_t earliest;   /* if `inferred`, when it may have begun */
    struct sched_counts start;
    enum activity next;
    bool inferred;    /* it began at `begin` or before; the kernel did not report it */
    bool missed_wake; /* so `start` counts the time since `earliest` as blocked */
    bool shared;      /* what was stolen is spread evenly over its length after `kept_pace` */
};

struct schedule {
    struct time_slice slices[KEPT_SLICES];
    uint64_t slice_count; /* 0 until we know what the thread is doing */
    uint64_t runtime; /* the kernel's count when the last time slice began or ended, or NOT_YET */
    uint64_t drawn_to;
    uint64_t whole_from; /* as the builder's, for losses that concern only this thread */
    uint32_t cpu;
    bool has_waker;
    struct waker waker;
    char waker_name[TASK_NAME_MAX];
    struct sched_counts *begins; /* of the open spans */
    uint32_t capacity;
};

static inline struct time_slice *last_slice(struct schedule *schedule)
{
    return schedule->slice_count ? &schedule->slices[(schedule->slice_count - 1) % KEPT_SLICES]
                                 : NULL;
}

#endif
