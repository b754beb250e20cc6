#include "lib/model/sink.h"
#include "lib/stream/hosts_state.h"

#include <stdio.h>
#include <stdlib.h>

/* Reads on until the input has an event, or has ended. */
static int refill(struct host_input *input)
{
    while (input->next == input->batch.count && !input->is_last_batch) {
        batch_clear(&input->batch);
        input->next = 0;

        int status = input->source->next(input->source, &input->batch);
        if (status < 0)
            return status;
        if (input->batch.has_failed)
            return observer_out_of_memory(input->hosts->observer);
        input->is_last_batch = status == 0;
    }
    return 0;
}

/* An input's own order is kept, though times within it may step back. */
static uint64_t next_time(struct host_input *input)
{
    if (input->next < input->batch.count)
        input->now = later(input->now, merged_time(input, input->batch.events[input->next].time));
    return input->now;
}

static void shift_times(struct host_input *input, struct event *event)
{
    if (event_is_marker(event))
        input->end = later(input->end, event->time);
    /* Spans with no begin reach back to the start of their own input, and no further. */
    if (event->kind == EVENT_THREAD || event->kind == EVENT_BLIND)
        event->time = later(event->time, input->start);
    event->time = merged_time(input, event->time);
    for (const struct member *member = schema_members(event->kind); member->type; member++) {
        if (member->type == MEMBER_TIME && member_get(event, member))
            member_set(event, member, merged_time(input, member_get(event, member)));
    }
}

static void pass_on(struct host_input *input, struct event *event, struct batch *batch)
{
    char name[HOSTED_MAX];

    event->token = 0; /* another input may have the same */
    shift_times(input, event);
    if (!ids_translate(input, event, name, batch))
        return;
    if (event->kind == EVENT_FLOW_OUT || event->kind == EVENT_FLOW_IN)
        crossings_add(input, event);
    else if (event->kind == EVENT_GAP)
        table_free(&input->hosts->flows); /* as the builder does */

    /* What holds for one input need not hold for all. */
    if (event->kind == EVENT_OPTIONS)
        input->options = text_copy(&(char *){input->options_text}, event->options);
    else if (event->kind == EVENT_THREAD)
        batch_add_copy(batch, event);
    else if (event->kind != EVENT_HOST && event->kind != EVENT_UNFIRED)
        batch_add(batch, event);
}

/* The trace that ends last gives the stop reason, unless one is incomplete. */
static void end_input(struct host_input *input, struct batch *batch)
{
    struct source *merged = &input->hosts->source;
    const char *reason = input->source->stop_reason;
    uint64_t time = merged_time(input, later(input->end, input->source->end));

    input->has_ended = true;
    ids_end_all(input, time, batch);
    if (strcmp(reason, STOP_INCOMPLETE) == 0 ||
        (time >= merged->end && strcmp(merged->stop_reason, STOP_INCOMPLETE) != 0))
        merged->stop_reason = reason;
    merged->end = later(merged->end, time);
}

static uint64_t take(void *context, void *merged, UNUSED uint64_t until, UNUSED uint64_t others,
                     struct batch *batch)
{
    struct hosts *hosts = context;
    struct host_input *input = merged;

    if (input->next < input->batch.count) {
        pass_on(input, &input->batch.events[input->next++], batch);
        /* The events so far borrow their strings from the input, so it must not read on yet. */
        batch->is_sealed |= input->next == input->batch.count;
        return next_time(input);
    }
    hosts->error = refill(input);
    if (input->next < input->batch.count && !hosts->error)
        return next_time(input);
    if (hosts->error)
        batch->is_sealed = true;
    else
        end_input(input, batch);
    return MERGE_NOTHING;
}

static bool was_given_first(const void *input, const void *other)
{
    return input < other;
}

/* Lists the options of each input, unless all that say have the same. */
static void add_options(const struct hosts *hosts, struct batch *batch)
{
    char list[TEXT_MAX_BYTES + 1] = "";
    struct text common = text_of(NULL);
    bool differ = false;

    for (size_t i = 0; i < hosts->count; i++) {
        struct text options = hosts->inputs[i].options;

        if (!options.data)
            continue;
        string_append(list, "%s(%.*s)", *list ? " " : "", (int)options.size, options.data);
        differ |= common.data && !text_equal(common, options);
        common = options;
    }
    if (common.data)
        batch_add_copy(batch, &(struct event){.kind = EVENT_OPTIONS,
                                              .options = differ ? text_of(list) : common});
}

static int next_batch(struct source *source, struct batch *batch)
{
    struct hosts *hosts = (struct hosts *)source;

    if (!hosts->has_begun)
        clocks_add_anchor(hosts, batch);
    hosts->has_begun = true;

    bool is_done = merge_until(&hosts->merge, MERGE_NOTHING, batch);
    if (hosts->error || !is_done)
        return hosts->error ? hosts->error : 1;
    crossings_warn_of_skew(hosts);
    add_options(hosts, batch);
    return 0;
}

static void close_hosts(struct source *source)
{
    struct hosts *hosts = (struct hosts *)source;

    for (size_t i = 0; i < hosts->count; i++) {
        batch_free(&hosts->inputs[i].batch);
        ids_free(&hosts->inputs[i]);
    }
    heap_free(&hosts->merge.heap);
    table_free(&hosts->traced);
    table_free(&hosts->flows);
}

static int start(struct hosts *hosts)
{
    for (size_t i = 0; i < hosts->count; i++) {
        int error = refill(&hosts->inputs[i]);

        if (error)
            return error;
    }
    hosts->source.start = clocks_align(hosts)->start;
    for (size_t i = 0; i < hosts->count; i++) {
        if (!merge_update(&hosts->merge, &hosts->inputs[i], next_time(&hosts->inputs[i])))
            return observer_out_of_memory(hosts->observer);
    }
    return 0;
}

int hosts_open(struct saved_trace *traces, struct source *const *sources, size_t count,
               const struct observer *observer, struct source **merged)
{
    struct hosts *hosts = calloc(1, sizeof *hosts + count * sizeof hosts->inputs[0]);

    if (!hosts)
        return observer_out_of_memory(observer);
    hosts->source = (struct source){.next = next_batch, .close = close_hosts, .stop_reason = ""};
    hosts->observer = observer;
    hosts->merge = (struct merge){.heap.wins_tie = was_given_first, .take = take, .context = hosts};
    hosts->count = count;
    for (size_t i = 0; i < count; i++) {
        struct host_input *input = &hosts->inputs[i];

        input->hosts = hosts;
        input->trace = &traces[i];
        input->source = sources[i];
        input->index = (uint32_t)i;
        input->start = input->end = later(sources[i]->start, LEAD_IN);
        traces[i].host[0] = 0;
    }
    int error = start(hosts);
    if (error)
        source_free(&hosts->source);
    *merged = error ? NULL : &hosts->source;
    return error;
}
