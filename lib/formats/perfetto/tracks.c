/*
 * A track's id follows from what it shows, so one that has been forgotten can be described again.
 * The low bits keep the kinds apart: 1 for a thread, 00 for a hash, 10 for a lane's serial number.
 */
#include "lib/formats/perfetto/tracks.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_DESCRIBED 4096
#define MAX_LANES 64 /* that are remembered for reuse, for one name */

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

struct lane {
    uint64_t uuid, end;
};

struct described {
    struct table_node node;
    size_t lane_count;
    struct lane lanes[]; /* only for async spans */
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

static struct described *remember(struct tracks *tracks, uint64_t uuid, size_t lanes)
{
    if (table_count(&tracks->described) >= MAX_DESCRIBED)
        table_free(&tracks->described);
    return writer_add_named(&tracks->packets->writer, &tracks->described,
                            sizeof(struct described) + lanes * sizeof(struct lane),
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

uint64_t tracks_lane(struct tracks *tracks, const struct span *span)
{
    uint64_t key = hashed_uuid(TRACK_NAME, span->pid, span->name);
    struct described *set = table_find(&tracks->described, &key, sizeof key);

    if (!set)
        set = remember(tracks, key, MAX_LANES);
    if (!set)
        return 0;
    for (struct lane *lane = set->lanes; lane < set->lanes + set->lane_count; lane++) {
        if (lane->end < span->begin) {
            lane->end = span->end;
            return lane->uuid;
        }
    }
    uint64_t uuid = ++tracks->last_lane << 2 | 2;
    if (set->lane_count < MAX_LANES)
        set->lanes[set->lane_count++] = (struct lane){uuid, span->end};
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
        name_process(tracks, names->pid, names->process);
    if (names->thread.data) {
        is_new(tracks, thread_uuid(names->pid, names->tid));
        describe_thread(tracks, names->pid, names->tid, names->thread);
    }
}

void tracks_introduce(struct tracks *tracks, uint32_t pid, uint32_t tid, struct text name)
{
    if (is_new(tracks, thread_uuid(pid, tid)))
        describe_thread(tracks, pid, tid, name);
}

void tracks_free(struct tracks *tracks)
{
    table_free(&tracks->described);
}
