/*
 * Plays the sorted records in time order, nesting each lane's spans. Before each, the lanes end
 * whatever is due: their innermost span, or after that the thread itself.
 */
#include "lib/formats/chrome/import.h"

#include <errno.h>

#define MAX_OPEN 131072
/* Times that were rounded apart can make a child outlast its parent by this much. */
#define ROUNDING 1

struct lane_span {
    int64_t end;
    uint64_t end_order;
    enum incomplete flag;
};

static int64_t due(const struct lane *lane)
{
    return lane->depth ? lane->open[lane->depth - 1].end : lane->last;
}

static void reschedule(struct import *import, struct lane *lane)
{
    if (!merge_update(&import->lane_ends, &lane->end, time_key(due(lane))))
        import_fail(import, -ENOMEM);
}

static void close_top(struct import *import, struct lane *lane)
{
    const struct lane_span *top = &lane->open[lane->depth - 1];

    emit_end(import, lane, top->end, top->flag);
    lane->depth--;
    import->open_spans--;
}

/* A thread exits once it is done, so that the builder can forget it. */
static uint64_t take_end(void *import, void *input, uint64_t until, uint64_t others,
                         struct batch *batch)
{
    struct lane *lane = (struct lane *)((char *)input - offsetof(struct lane, end));

    (void)until, (void)others, (void)batch;
    if (lane->depth) {
        close_top(import, lane);
        return time_key(due(lane));
    }
    emit_lane_exit(import, lane);
    free(lane->open);
    lane->open = NULL;
    lane->capacity = 0;
    return MERGE_NOTHING;
}

/* Of what happens just as a span ends, it holds flows, and what the file puts before its E. */
static bool lies_after(const struct json_record *record, const struct lane_span *span, int64_t time)
{
    if (span->end > time || record->kind == JSON_FLOW)
        return false;
    bool is_x = record->kind == JSON_SPAN && !record->end_order;
    return is_x || span->end_order < record->order ||
           (record->kind == JSON_SPAN && record->end > time);
}

static bool grow_lane(struct import *import, struct lane *lane)
{
    if (import->open_spans == MAX_OPEN) {
        import->oddities[ODD_DEPTH]++;
        return false;
    }
    if (lane->depth < lane->capacity)
        return true;
    uint32_t capacity = lane->capacity ? 2 * lane->capacity : 4;
    struct lane_span *open = reallocarray(lane->open, capacity, sizeof *open);
    if (!open) {
        import_fail(import, -ENOMEM);
        return false;
    }
    lane->open = open;
    lane->capacity = capacity;
    return true;
}

static void hold_flow(struct import *import, struct lane *lane, const struct json_record *record)
{
    if (!lane->next_flows)
        lane->next_flows = calloc(MAX_NEXT_FLOWS, sizeof *lane->next_flows);
    if (lane->next_flows && lane->next_flow_count < MAX_NEXT_FLOWS)
        lane->next_flows[lane->next_flow_count++] = record->id;
    else
        emit_flow(import, record);
}

static void release_flows(struct import *import, struct lane *lane, const struct json_record *span)
{
    for (uint32_t i = 0; i < lane->next_flow_count; i++)
        emit_flow(import, &(struct json_record){.time = span->time,
                                                .lane = span->lane,
                                                .id = lane->next_flows[i],
                                                .flow_in = true});
    lane->next_flow_count = 0;
}

static void open_span(struct import *import, struct lane *lane, const struct json_record *record)
{
    int64_t limit = due(lane);

    if (record->end > limit && record->end - ROUNDING > limit && !record->incomplete) {
        import->oddities[ODD_OVERLAP]++;
        emit_async(import, record);
        return;
    }
    if (!grow_lane(import, lane))
        return;
    lane->depth++;
    lane->open[lane->depth - 1] =
        (struct lane_span){.end = record->end < limit ? record->end : limit,
                           .end_order = record->end_order,
                           .flag = emit_begin(import, record, lane->depth)};
    lane->top_began = record->time;
    import->open_spans++;
    release_flows(import, lane, record);
    emit_flow(import, record);
    reschedule(import, lane);
}

static void play(struct import *import, const struct json_record *record, int64_t time)
{
    struct lane *lane = import->lanes[record->lane];

    if (emit_blind(import, lane, record))
        return;
    if (!lane->end.node.place) {
        emit_lane_start(import, lane);
        reschedule(import, lane);
    }
    while (lane->depth && lies_after(record, &lane->open[lane->depth - 1], time)) {
        close_top(import, lane);
        reschedule(import, lane);
    }
    if (emit_band(import, lane, record))
        return;
    if (record->kind == JSON_SPAN)
        open_span(import, lane, record);
    else if (record->kind == JSON_ASYNC)
        emit_async(import, record);
    else if (record->kind != JSON_FLOW)
        emit_point(import, record);
    else if (record->binds_next && !(lane->depth && lane->top_began == time))
        hold_flow(import, lane, record);
    else
        emit_flow(import, record);
}

/* Between the two sorters, a tie on one lane goes to the longer span. */
static bool ordered_is_next(const struct sorted_records *ordered,
                            const struct sorted_records *measured)
{
    if (!ordered->record || !measured->record)
        return ordered->record;
    for (int i = 0; i < 2; i++) {
        if (ordered->key.word[i] != measured->key.word[i])
            return ordered->key.word[i] < measured->key.word[i];
    }
    return ordered->record->end >= measured->record->end;
}

static void advance(struct import *import, struct sorted_records *records)
{
    records->record = import_next(import, records->sorter, &records->key);
}

bool replay_some(struct import *import)
{
    struct sorted_records *ordered = &import->ordered, *measured = &import->measured;

    if (!import->is_replaying) {
        import->is_replaying = true;
        import->lane_ends = (struct merge){.take = take_end, .context = import};
        emit_host(import);
        advance(import, ordered);
        advance(import, measured);
    }
    while (!import->error && (ordered->record || measured->record)) {
        struct sorted_records *next = ordered_is_next(ordered, measured) ? ordered : measured;
        const struct json_record *record = next->record;
        int64_t time = record->kind == JSON_ASYNC ? record->end : record->time;

        if (!merge_until(&import->lane_ends, time_key(time), import->batch) ||
            batch_is_full(import->batch))
            return false;
        play(import, record, time);
        advance(import, next);
    }
    return merge_until(&import->lane_ends, MERGE_NOTHING, import->batch);
}
