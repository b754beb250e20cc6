/* What --sched keeps for each thread. */
#ifndef LIB_SPANS_SCHEDULE_H
#define LIB_SPANS_SCHEDULE_H

#include "lib/spans/state.h"

/* A marker that is preempted between its timestamp and its record arrives after later turns. */
#define KEPT_TURNS 4
#define NOT_YET UINT64_MAX

/* The thread's sums at one time. */
struct reading {
    uint64_t cpu, blocked, switches;
    bool known;
    uint64_t unknown; /* time off the CPU after a switch that the kernel did not report */
};

/* A stay on a CPU, and the time off it that follows. A tick that finds time stolen splits it. */
struct turn {
    uint64_t begin, end, woken;
    uint64_t kept_pace;  /* for how long, as ticks show, nothing was stolen from it */
    uint64_t ran_before; /* how long the same stay had lasted at `begin` */
    uint64_t charged;    /* CPU time, once it has ended */
    uint64_t earliest;   /* if `inferred`, when it may have begun */
    struct reading start;
    enum activity next;
    bool inferred;    /* it began at `begin` or before; the kernel did not report it */
    bool missed_wake; /* so `start` counts the time since `earliest` as blocked */
    bool shared;      /* what was stolen is spread evenly over its length after `kept_pace` */
};

struct schedule {
    struct turn turns[KEPT_TURNS];
    uint64_t turn_count; /* 0 until we know what the thread is doing */
    uint64_t runtime;    /* the kernel's count when the last turn began or ended, or NOT_YET */
    uint64_t drawn_to;
    uint64_t whole_from; /* as the builder's, for losses that concern only this thread */
    uint32_t cpu;
    bool has_waker;
    struct waker waker;
    char waker_name[TASK_NAME_MAX];
    struct reading *begins; /* of the open spans */
    uint32_t capacity;
};

static inline struct turn *last_turn(struct schedule *schedule)
{
    return schedule->turn_count ? &schedule->turns[(schedule->turn_count - 1) % KEPT_TURNS] : NULL;
}

#endif
