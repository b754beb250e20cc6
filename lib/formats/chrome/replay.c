/*
 * Plays the sorted records in time order, nesting each lane's spans. A heap holds the lanes by when
 * they next have something to end: their innermost span, or after that the thread itself.
 */
#include "lib/formats/chrome/import.h"

#include <errno.h>

#define MAX_OPEN 131072
/* Times that were rounded apart can make a child outlast its parent by this much. */
#define ROUNDING 1

struct open_span {
    int64_t end;
    uint64_t end_order;
    enum incomplete flag;
};

struct replay {
    struct import *import;
    size_t open;
    uint32_t count;
    struct lane *heap[MAX_LANES + 1];
};

static int64_t due(const struct lane *lane)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the heap has no holes */
    return lane->depth ? lane->open[lane->depth - 1].end : lane->last;
}

static void put(struct replay *replay, struct lane *lane, uint32_t place)
{
    replay->heap[place] = lane;
    lane->heap_place = place;
}

static void reschedule(struct replay *replay, struct lane *lane)
{
    struct lane **heap = replay->heap;
    uint32_t place = lane->heap_place;
    int64_t time = due(lane);

    for (; place > 1 && due(heap[place / 2]) > time; place /= 2)
        put(replay, heap[place / 2], place);
    for (uint32_t child; (child = 2 * place) <= replay->count; place = child) {
        child += child < replay->count && due(heap[child + 1]) < due(heap[child]);
        if (due(heap[child]) >= time)
            break;
        put(replay, heap[child], place);
    }
    put(replay, lane, place);
}

static void start_lane(struct replay *replay, struct lane *lane)
{
    emit_lane(replay->import, lane, EVENT_THREAD);
    put(replay, lane, ++replay->count);
    reschedule(replay, lane);
}

/* Frees the builder of a thread that is done. The lane is at the top of the heap. */
static void end_lane(struct replay *replay, struct lane *lane)
{
    struct lane *moved = replay->heap[replay->count--];

    emit_lane(replay->import, lane, EVENT_THREAD_EXIT);
    free(lane->open);
    lane->open = NULL;
    lane->capacity = 0;
    if (moved != lane) {
        put(replay, moved, 1);
        reschedule(replay, moved);
    }
    lane->heap_place = 0;
}

static void close_top(struct replay *replay, struct lane *lane)
{
    const struct open_span *top = &lane->open[--lane->depth];

    emit_end(replay->import, lane, top->end, top->flag);
    replay->open--;
    reschedule(replay, lane);
}

static void end_before(struct replay *replay, int64_t time)
{
    while (replay->count && due(replay->heap[1]) < time) {
        struct lane *lane = replay->heap[1];

        (lane->depth ? close_top : end_lane)(replay, lane);
    }
}

/* Of what happens just as a span ends, it holds flows, and what the file puts before its E. */
static bool lies_after(const struct record *record, const struct open_span *span, int64_t time)
{
    if (span->end > time || record->kind == RECORD_FLOW)
        return false;
    bool is_x = record->kind == RECORD_SPAN && !record->end_order;
    return is_x || span->end_order < record->order ||
           (record->kind == RECORD_SPAN && record->end > time);
}

static bool make_room(struct replay *replay, struct lane *lane)
{
    if (replay->open == MAX_OPEN) {
        replay->import->oddities[ODD_DEPTH]++;
        return false;
    }
    if (lane->depth < lane->capacity)
        return true;
    uint32_t capacity = lane->capacity ? 2 * lane->capacity : 4;
    struct open_span *open = reallocarray(lane->open, capacity, sizeof *open);
    if (!open) {
        import_fail(replay->import, -ENOMEM);
        return false;
    }
    lane->open = open;
    lane->capacity = capacity;
    return true;
}

static void hold_flow(struct import *import, struct lane *lane, const struct record *record)
{
    if (!lane->next_flows)
        lane->next_flows = calloc(MAX_NEXT_FLOWS, sizeof *lane->next_flows);
    if (lane->next_flows && lane->next_flow_count < MAX_NEXT_FLOWS)
        lane->next_flows[lane->next_flow_count++] = record->id;
    else
        emit_flow(import, record);
}

static void release_flows(struct import *import, struct lane *lane, const struct record *span)
{
    for (uint32_t i = 0; i < lane->next_flow_count; i++)
        emit_flow(import, &(struct record){.time = span->time,
                                           .lane = span->lane,
                                           .id = lane->next_flows[i],
                                           .flow_in = true});
    lane->next_flow_count = 0;
}

static void open_span(struct replay *replay, struct lane *lane, const struct record *record)
{
    struct import *import = replay->import;
    int64_t limit = due(lane);

    if (record->end > limit && record->end - ROUNDING > limit && !record->incomplete) {
        import->oddities[ODD_OVERLAP]++;
        emit_async(import, record);
        return;
    }
    if (!make_room(replay, lane))
        return;
    lane->open[lane->depth++] = (struct open_span){.end = record->end < limit ? record->end : limit,
                                                   .end_order = record->end_order,
                                                   .flag = emit_begin(import, record)};
    lane->top_began = record->time;
    replay->open++;
    release_flows(import, lane, record);
    emit_flow(import, record);
    reschedule(replay, lane);
}

static void play(struct replay *replay, const struct record *record, int64_t time)
{
    struct import *import = replay->import;
    struct lane *lane = import->lanes[record->lane];

    end_before(replay, time);
    if (emit_blind(import, lane, record))
        return;
    if (!lane->heap_place)
        start_lane(replay, lane);
    while (lane->depth && lies_after(record, &lane->open[lane->depth - 1], time))
        close_top(replay, lane);
    if (emit_band(import, lane, record))
        return;
    if (record->kind == RECORD_SPAN)
        open_span(replay, lane, record);
    else if (record->kind == RECORD_ASYNC)
        emit_async(import, record);
    else if (record->kind != RECORD_FLOW)
        emit_point(import, record);
    else if (record->binds_next && !(lane->depth && lane->top_began == time))
        hold_flow(import, lane, record);
    else
        emit_flow(import, record);
}

struct stream {
    const struct record *record;
    struct sort_key key;
};

/* Between the two sorters, a tie on one lane goes to the longer span. */
static bool ordered_is_next(const struct stream *ordered, const struct stream *measured)
{
    if (!ordered->record || !measured->record)
        return ordered->record;
    for (int i = 0; i < 2; i++) {
        if (ordered->key.word[i] != measured->key.word[i])
            return ordered->key.word[i] < measured->key.word[i];
    }
    return ordered->record->end >= measured->record->end;
}

void replay_all(struct import *import)
{
    struct replay *replay = calloc(1, sizeof *replay);
    struct stream ordered, measured;

    if (!replay) {
        import_fail(import, -ENOMEM);
        return;
    }
    replay->import = import;
    ordered.record = import_next(import, import->ordered, &ordered.key);
    measured.record = import_next(import, import->measured, &measured.key);
    while (!import->error && (ordered.record || measured.record)) {
        bool is_ordered = ordered_is_next(&ordered, &measured);
        struct stream *next = is_ordered ? &ordered : &measured;
        const struct record *record = next->record;

        play(replay, record, record->kind == RECORD_ASYNC ? record->end : record->time);
        next->record =
            import_next(import, is_ordered ? import->ordered : import->measured, &next->key);
    }
    if (!import->error)
        end_before(replay, INT64_MAX);
    free(replay);
}
