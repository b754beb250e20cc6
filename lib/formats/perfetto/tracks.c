/*
 * A track's id follows from what it shows, so one that has been forgotten can be described again.
 * The low bits keep the kinds apart: 1 for a thread, 00 for a hash, 10 for an async track's serial
 * number.
 */
#include "lib/formats/perfetto/state.h"
#include "lib/model/cgroup.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_DESCRIBED 4096
#define MAX_ASYNC_TRACKS 64 /* that are remembered for reuse, for one name */
#define MAX_CPUS 1024       /* the importer's limit */
#define NORMAL_PRIORITY 120

enum {
    PACKET_PROCESS_TREE = 2,
    PACKET_TRACK = 60,
    TREE_PROCESS = 1,
    TREE_PID = 1,
    TREE_COMMAND = 3,
    TRACK_UUID = 1,
    TRACK_NAME = 2,
    TRACK_PROCESS = 3,
    TRACK_THREAD = 4,
    TRACK_PARENT = 5,
    TRACK_COUNTER = 8,
    TASK_PID = 1,
    THREAD_TID = 2,
    THREAD_NAME = 5,
};

struct async_track {
    uint64_t uuid, end;
};

struct described {
    struct table_node node;
    size_t async_count;
    struct async_track async[]; /* only for async spans */
};

static uint64_t hashed_uuid(uint8_t kind, uint32_t pid, struct text name)
{
    return (XXH3_64bits_withSeed(name.data, name.size, (uint64_t)kind << 32 | pid) | 1) << 2;
}

/* Short, as it is in every packet: a thread's id is close to its process's. */
static uint64_t thread_uuid(uint32_t pid, uint32_t tid)
{
    return ((uint64_t)(pid ^ tid) << 32 | tid) << 1 | 1;
}

static struct described *remember(struct tracks *tracks, uint64_t uuid, size_t async)
{
    if (table_count(&tracks->described) >= MAX_DESCRIBED)
        table_free(&tracks->described);
    return writer_get_named(&tracks->packets->writer, &tracks->described,
                            sizeof(struct described) + async * sizeof(struct async_track),
                            (struct text){(const char *)&uuid, sizeof uuid});
}

static bool is_new(struct tracks *tracks, uint64_t uuid)
{
    return !table_find(&tracks->described, &uuid, sizeof uuid) && remember(tracks, uuid, 0);
}

static struct output *open_track(struct tracks *tracks, uint64_t uuid, size_t *start)
{
    struct output *output = packet_open(tracks->packets, 0);

    *start = proto_open(output, PACKET_TRACK);
    proto_number(output, TRACK_UUID, uuid);
    return output;
}

static void close_track(struct tracks *tracks, size_t start)
{
    proto_close(tracks->packets->writer.output, start);
    packet_close(tracks->packets);
}

static uint64_t process_track(struct tracks *tracks, uint32_t pid)
{
    uint64_t uuid = hashed_uuid(TRACK_PROCESS, pid, TEXT(""));
    size_t start;

    if (!is_new(tracks, uuid))
        return uuid;
    struct output *output = open_track(tracks, uuid, &start);
    size_t process = proto_open(output, TRACK_PROCESS);
    proto_number(output, TASK_PID, pid);
    proto_close(output, process);
    close_track(tracks, start);
    return uuid;
}

static void describe_thread(struct tracks *tracks, uint32_t pid, uint32_t tid, struct text name)
{
    size_t start;
    struct output *output = open_track(tracks, thread_uuid(pid, tid), &start);
    size_t thread = proto_open(output, TRACK_THREAD);

    proto_number(output, TASK_PID, pid);
    proto_number(output, THREAD_TID, tid);
    if (name.data)
        proto_string(output, THREAD_NAME, name);
    proto_close(output, thread);
    close_track(tracks, start);
}

uint64_t tracks_thread(struct tracks *tracks, uint32_t pid, uint32_t tid)
{
    uint64_t uuid = thread_uuid(pid, tid);

    if (uuid != tracks->recent_thread && is_new(tracks, uuid))
        describe_thread(tracks, pid, tid, text_of(NULL));
    return tracks->recent_thread = uuid;
}

static void describe_child(struct tracks *tracks, uint64_t uuid, uint32_t pid, struct text name,
                           bool is_counter)
{
    uint64_t parent = process_track(tracks, pid);
    size_t start;
    struct output *output = open_track(tracks, uuid, &start);

    proto_number(output, TRACK_PARENT, parent);
    proto_string(output, TRACK_NAME, name);
    if (is_counter)
        proto_open(output, TRACK_COUNTER); /* It is empty. */
    close_track(tracks, start);
}

/* Named as the importer names a counter from JSON, so that one query serves both formats. */
uint64_t tracks_counter(struct tracks *tracks, const struct point *point)
{
    char buffer[2 * NAME_MAX_BYTES + 1];
    char *end = buffer;

    text_copy(&end, point->name);
    text_copy(&end, TEXT(" "));
    text_copy(&end, point->arguments->key);
    struct text name = {buffer, end - buffer};
    uint64_t uuid = hashed_uuid(TRACK_COUNTER, point->pid, name);

    if (is_new(tracks, uuid))
        describe_child(tracks, uuid, point->pid, name, true);
    return uuid;
}

uint64_t tracks_async(struct tracks *tracks, const struct span *span)
{
    uint64_t key = hashed_uuid(TRACK_NAME, span->pid, span->name);
    struct described *set = table_find(&tracks->described, &key, sizeof key);

    if (!set)
        set = remember(tracks, key, MAX_ASYNC_TRACKS);
    if (!set)
        return 0;
    for (struct async_track *track = set->async; track < set->async + set->async_count; track++) {
        if (track->end < span->begin) {
            track->end = span->end;
            return track->uuid;
        }
    }
    uint64_t uuid = ++tracks->last_async << 2 | 2;
    if (set->async_count < MAX_ASYNC_TRACKS)
        set->async[set->async_count++] = (struct async_track){uuid, span->end};
    describe_child(tracks, uuid, span->pid, span->name, false);
    return uuid;
}

/* A track's descriptor can name a process only once; a process tree can rename it. */
static void name_process(struct tracks *tracks, uint32_t pid, struct text name)
{
    struct output *output = packet_open(tracks->packets, 0);
    size_t tree = proto_open(output, PACKET_PROCESS_TREE);
    size_t process = proto_open(output, TREE_PROCESS);

    proto_number(output, TREE_PID, pid);
    proto_string(output, TREE_COMMAND, name);
    proto_string(output, TREE_COMMAND, TEXT("")); /* A lone word would be cut at a space. */
    proto_close(output, process);
    proto_close(output, tree);
    packet_close(tracks->packets);
}

void tracks_name(struct tracks *tracks, const struct thread_names *names)
{
    if (names->process.data)
        name_process(tracks, names->pid,
                     text_of(process_title(names->process, names->cgroup).text));
    if (names->thread.data) {
        is_new(tracks, thread_uuid(names->pid, names->tid));
        describe_thread(tracks, names->pid, names->tid, names->thread);
    }
}

/* Names a thread that may have no events of its own. */
static void tracks_introduce(struct tracks *tracks, uint32_t pid, uint32_t tid, struct text name)
{
    if (is_new(tracks, thread_uuid(pid, tid)))
        describe_thread(tracks, pid, tid, name);
}

/*
 * The importer wants each switch on a CPU to follow from the last. We know only of traced threads,
 * so each of their time slices starts from, and returns to, the idle task.
 */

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

struct ftrace_task {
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

static void write_task(struct output *output, unsigned field, struct ftrace_task task)
{
    proto_string(output, field, task.name);
    proto_number(output, field + 1, task.tid);
    proto_number(output, field + 2, NORMAL_PRIORITY);
}

static void write_switch(struct packets *packets, uint32_t cpu, uint64_t time,
                         struct ftrace_task from, enum activity then, struct ftrace_task to)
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
                         struct ftrace_task woken)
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
    const struct ftrace_task idle = {TEXT("swapper"), 0};
    const struct ftrace_task thread = {stretch->thread_name, stretch->tid};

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
