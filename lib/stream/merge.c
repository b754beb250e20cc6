/* Plays the inputs' events into one builder, always from the input that is furthest behind. */
#include "lib/stream/merge_state.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

/* The inputs that have events left, as a heap. */
struct queue {
    struct input *inputs[MAX_MERGED];
    size_t count;
};

struct ending {
    uint64_t time;
    const char *reason;
};

void merge_say(const struct merge *merge, const struct input *input, enum message_kind kind,
               const char *format, ...)
{
    char text[2048];
    int used = input ? snprintf(text, sizeof text, "%.500s: ", input->given->name) : 0;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text + used, sizeof text - (size_t)used, format, arguments);
    va_end(arguments);
    if (merge->reading->message)
        merge->reading->message(merge->reading->context, kind, text);
}

static bool is_before(const struct input *a, const struct input *b)
{
    return a->now < b->now || (a->now == b->now && a->index < b->index);
}

static void sift_down(struct queue *queue, size_t place)
{
    struct input **heap = queue->inputs;
    struct input *moved = heap[place];

    for (size_t child; (child = 2 * place + 1) < queue->count; place = child) {
        child += child + 1 < queue->count && is_before(heap[child + 1], heap[child]);
        if (!is_before(heap[child], moved))
            break;
        heap[place] = heap[child];
    }
    heap[place] = moved;
}

/* An input's own order is kept, though times within it may step back. */
static bool look_ahead(struct input *input)
{
    const struct event *event = feed_peek(input);

    if (event && merged_time(input, event->time) > input->now)
        input->now = merged_time(input, event->time);
    return event != NULL;
}

static void play(struct input *input, struct event *event)
{
    char name[HOSTED_MAX];

    /* Spans with no begin reach back to the start of their own input, and no further. */
    if ((event->kind == EVENT_THREAD || event->kind == EVENT_BLIND) &&
        event->time < input->feed.start)
        event->time = input->feed.start;
    event->time = merged_time(input, event->time);
    event->until = event->until ? merged_time(input, event->until) : 0;
    ids_translate(input, event, name);
    if (event->kind == EVENT_FLOW_OUT || event->kind == EVENT_FLOW_IN)
        crossings_add(input, event);
    else if (event->kind == EVENT_GAP)
        table_free(&input->merge->flows); /* as the builder does */
    else if (event->kind == EVENT_OPTIONS)
        input->options = text_copy(&(char *){input->options_text}, event->text);
    /* What holds for one input need not hold for all. */
    if (event->kind != EVENT_HOST && event->kind != EVENT_UNFIRED && event->kind != EVENT_OPTIONS)
        builder_add(input->merge->builder, event);
}

/* The trace that ends last gives the reason, unless one is incomplete. */
static int end_input(struct input *input, struct ending *ending)
{
    const char *reason = input->feed.stop_reason;
    uint64_t time = merged_time(input, input->feed.end);

    if (input->feed.error)
        return input->feed.error;
    ids_end_all(input, time);
    if (strcmp(reason, STOP_INCOMPLETE) == 0 ||
        (time >= ending->time && strcmp(ending->reason, STOP_INCOMPLETE) != 0))
        ending->reason = reason;
    ending->time = time > ending->time ? time : ending->time;
    return 0;
}

static int play_all(struct merge *merge, struct ending *ending)
{
    struct queue queue = {.count = merge->count};
    int error = 0;

    for (size_t i = merge->count; i--;) {
        queue.inputs[i] = &merge->inputs[i];
        look_ahead(queue.inputs[i]);
        sift_down(&queue, i);
    }
    while (queue.count && !error && !builder_stopped(merge->builder)) {
        struct input *input = queue.inputs[0];
        struct event *event = feed_peek(input);

        if (event) {
            play(input, event);
            input->feed.next++;
        }
        if (!look_ahead(input)) {
            error = end_input(input, ending);
            queue.inputs[0] = queue.inputs[--queue.count];
        }
        sift_down(&queue, 0);
    }
    return error;
}

/* Lists the options of each input, unless all that say have the same. */
static void add_options(const struct merge *merge)
{
    char list[TEXT_MAX_BYTES + 1] = "";
    struct text common = text_of(NULL);
    bool differ = false;

    for (const struct input *input = merge->inputs; input < merge->inputs + merge->count; input++) {
        size_t used = strlen(list);

        if (!input->options.data)
            continue;
        snprintf(list + used, sizeof list - used, "%s(%.*s)", used ? " " : "",
                 (int)input->options.size, input->options.data);
        differ |= common.data && !text_equal(common, input->options);
        common = input->options;
    }
    if (common.data)
        builder_add(merge->builder, &(struct event){.kind = EVENT_OPTIONS,
                                                    .text = differ ? text_of(list) : common});
}

static int run(struct merge *merge)
{
    const struct reading *reading = merge->reading;
    struct ending ending = {.reason = ""};
    struct event host;
    int error = 0;

    for (size_t i = 0; i < merge->count && !error; i++)
        error = feed_start(&merge->inputs[i]);
    if (error)
        return error;
    uint64_t start = clocks_align(merge)->feed.start;
    if (reading->begin && !reading->begin(reading->context))
        return -ECANCELED;
    merge->builder = builder_new(reading->filter, reading->sinks, reading->sink_count, start);
    if (merge->builder) {
        builder_limit(merge->builder, reading->reason_to_stop, reading->context);
        if (clocks_anchor(merge, &host))
            builder_add(merge->builder, &host);
        error = play_all(merge, &ending);
        if (error)
            return error;
        crossings_advise(merge);
        add_options(merge);
    }
    error = merge->builder ? builder_finish(merge->builder, ending.time, ending.reason) : -ENOMEM;
    if (error)
        merge_say(merge, NULL, MESSAGE_ERROR, "out of memory");
    return error;
}

int merge_traces(struct merge_input *inputs, size_t count, const struct reading *reading)
{
    struct merge merge = {
        .reading = reading, .inputs = calloc(count, sizeof *merge.inputs), .count = count};

    if (!merge.inputs) {
        merge_say(&merge, NULL, MESSAGE_ERROR, "out of memory");
        return -ENOMEM;
    }
    for (size_t i = 0; i < count; i++) {
        merge.inputs[i].merge = &merge;
        merge.inputs[i].given = &inputs[i];
        merge.inputs[i].index = (uint32_t)i;
        inputs[i].host[0] = 0;
    }
    int error = run(&merge);

    merge.cancelled = true;
    for (size_t i = 0; i < count; i++) {
        feed_close(&merge.inputs[i]);
        ids_free(&merge.inputs[i]);
    }
    builder_free(merge.builder);
    table_free(&merge.traced);
    table_free(&merge.flows);
    free(merge.inputs);
    return error;
}
