/*
 * The importer wants each switch on a CPU to follow from the last. We know only of traced threads,
 * so each of their turns starts from, and returns to, the idle task.
 */
#include "lib/formats/perfetto/ftrace.h"

#define MAX_CPUS 1024 /* the importer's limit */
#define NORMAL_PRIORITY 120

enum {
    PACKET_FTRACE = 1,
    BUNDLE_CPU = 1,
    BUNDLE_EVENT = 2,
    FTRACE_TIME = 1,
    FTRACE_PID = 2,
    FTRACE_SWITCH = 4,
    FTRACE_WAKING = 20,
    /* A task is its name, then its id, then its priority. */
    SWITCH_PREVIOUS = 1,
    SWITCH_STATE = 4,
    SWITCH_NEXT = 5,
    WAKING_TASK = 1,
    WAKING_SUCCESS = 4,
};

struct task {
    struct text name;
    uint32_t tid;
};

/* Where the open messages start. */
struct nest {
    size_t bundle, event, body;
};

static struct nest open_event(struct packets *packets, unsigned kind, uint32_t cpu, uint64_t time,
                              uint32_t tid)
{
    struct output *output = packet_open(packets, time);
    struct nest nest = {.bundle = proto_open(output, PACKET_FTRACE)};

    proto_number(output, BUNDLE_CPU, cpu);
    nest.event = proto_open(output, BUNDLE_EVENT);
    proto_number(output, FTRACE_TIME, time);
    proto_number(output, FTRACE_PID, tid);
    nest.body = proto_open(output, kind);
    return nest;
}

static void close_event(struct packets *packets, struct nest nest)
{
    proto_close(packets->writer.output, nest.body);
    proto_close(packets->writer.output, nest.event);
    proto_close(packets->writer.output, nest.bundle);
    packet_close(packets);
}

static void write_task(struct output *output, unsigned field, struct task task)
{
    proto_string(output, field, task.name);
    proto_number(output, field + 1, task.tid);
    proto_number(output, field + 2, NORMAL_PRIORITY);
}

static void write_switch(struct packets *packets, uint32_t cpu, uint64_t time, struct task from,
                         enum activity then, struct task to)
{
    /* These few mean the same in every kernel, so the importer need not know which it was. */
    unsigned state = then == ACTIVITY_SLEEPING          ? 1
                     : then == ACTIVITY_UNINTERRUPTIBLE ? 2
                     : then == ACTIVITY_EXITED          ? 16
                                                        : 0;
    struct nest nest = open_event(packets, FTRACE_SWITCH, cpu, time, from.tid);

    write_task(packets->writer.output, SWITCH_PREVIOUS, from);
    proto_number(packets->writer.output, SWITCH_STATE, state);
    write_task(packets->writer.output, SWITCH_NEXT, to);
    close_event(packets, nest);
}

static void write_waking(struct tracks *tracks, const struct waker *waker, uint64_t time,
                         struct task woken)
{
    struct packets *packets = tracks->packets;

    if (waker->tid)
        tracks_introduce(tracks, waker->pid, waker->tid, waker->name);
    struct nest nest = open_event(packets, FTRACE_WAKING, waker->cpu, time, waker->tid);
    write_task(packets->writer.output, WAKING_TASK, woken);
    proto_number(packets->writer.output, WAKING_SUCCESS, 1);
    close_event(packets, nest);
}

void ftrace_write(struct tracks *tracks, const struct thread_state *stretch, uint64_t origin)
{
    const struct task idle = {TEXT("swapper"), 0};
    const struct task thread = {stretch->thread_name, stretch->tid};

    if (stretch->begin < origin)
        return;
    if (stretch->waker && stretch->waker->cpu < MAX_CPUS)
        write_waking(tracks, stretch->waker, stretch->begin - origin, thread);
    if (stretch->activity != ACTIVITY_RUNNING || stretch->cpu >= MAX_CPUS)
        return;
    write_switch(tracks->packets, stretch->cpu, stretch->begin - origin, idle, ACTIVITY_RUNNABLE,
                 thread);
    write_switch(tracks->packets, stretch->cpu, stretch->end - origin, thread, stretch->next, idle);
}
