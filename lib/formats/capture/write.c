/*
 * Our own record of every event; see docs/internals/capture.md.
 *
 * The open chunk grows in the output's buffer, so any flush can seal it, and limits on size see it.
 */
#include "lib/base/units.h"
#include "lib/formats/capture/capture.h"
#include "lib/formats/common/writer.h"

#include <stdlib.h>

#define MIN_CHUNK (32 * (size_t)1024)
#define MAX_REPEATED_NAME 64
#define RUN_PART 32
#define MAX_DESCRIBED 131072

/* The event that describes a thread or the host, for later chunks to repeat. */
struct description {
    struct table_node node;
    struct event event;
    uint32_t written_in; /* a value of `chunks` */
    char strings[3 * MAX_REPEATED_NAME];
};

struct capture {
    struct writer writer;
    uint64_t start, fired;
    struct table threads;
    struct description host;
    uint32_t chunks; /* begun so far */

    /* The open chunk. */
    bool is_open;
    size_t payload; /* where it starts in the output's buffer */
    uint64_t fired_before, earliest;
    uint32_t described; /* a thread that needs no repeat */
    struct encoder encoder;
};

static char *payload_of(const struct capture *capture)
{
    return capture->writer.output->data + capture->payload;
}

static void write_event(struct capture *capture, const struct event *event, bool is_repeat)
{
    struct output *output = capture->writer.output;
    char *record = output_reserve(output, max_record_size(event));

    if (record && !output->error)
        output->used = (size_t)(encode_event(&capture->encoder, payload_of(capture), record, event,
                                             is_repeat) -
                                output->data);
}

static void seal_chunk(void *state)
{
    struct capture *capture = state;
    struct output *output = capture->writer.output;
    bool is_whole = capture->is_open && !output->error;

    capture->is_open = false;
    if (!is_whole)
        return;
    size_t size = output->used - capture->payload;
    struct chunk_header header = {.magic = CHUNK_MAGIC,
                                  .version = htole32(CAPTURE_VERSION),
                                  .size = htole32((uint32_t)size),
                                  .sequence = htole32(capture->chunks - 1),
                                  .start = htole64(capture->start),
                                  .earliest = htole64(capture->earliest),
                                  .fired = htole64(capture->fired_before),
                                  .payload_sum = capture_sum(payload_of(capture), size)};
    header.header_sum = chunk_header_sum(&header);
    memcpy(payload_of(capture) - sizeof header, &header, sizeof header);
}

static void open_chunk(struct capture *capture)
{
    struct output *output = capture->writer.output;

    output_write(output, &(struct chunk_header){0}, sizeof(struct chunk_header));
    capture->chunks++;
    capture->is_open = true;
    capture->payload = output->used;
    capture->fired_before = capture->fired;
    capture->earliest = capture->described = 0;
    encoder_start(&capture->encoder);
    if (capture->host.written_in)
        write_event(capture, &capture->host.event, true);
}

/* Small chunks lose less to damage; with many names, larger ones repeat less. */
static bool is_full(const struct capture *capture)
{
    size_t size = capture->writer.output->used - capture->payload;

    return size >= MIN_CHUNK && (size >= OUTPUT_BATCH || size >= 4 * capture->encoder.setup_bytes ||
                                 capture->encoder.slot_count == MAX_SLOTS);
}

static void remember(struct capture *capture, struct description *description,
                     const struct event *event)
{
    char *cursor = description->strings;

    description->event = *event;
    description->written_in = capture->chunks;
    for (const struct member *member = schema_members(event->kind); member->type; member++) {
        struct text *string =
            member->type == MEMBER_STRING ? member_string(&description->event, member) : NULL;

        if (string)
            *string = text_copy(
                &cursor, (struct text){string->data, earlier(string->size, MAX_REPEATED_NAME)});
    }
}

static struct description *find_thread(struct capture *capture, uint32_t thread)
{
    return table_find(&capture->threads, &thread, sizeof thread);
}

/* Keeps a description for later chunks, or repeats the one that the event needs in this chunk. */
NOINLINE static void prepare(struct capture *capture, const struct event *event)
{
    struct description *known = find_thread(capture, event->thread);

    if (!capture->is_open)
        open_chunk(capture);
    if (event->kind == EVENT_HOST) {
        remember(capture, &capture->host, event);
    } else if (event->kind == EVENT_THREAD) {
        known = table_get(&capture->threads, MAX_DESCRIBED, sizeof *known, &event->thread,
                          sizeof event->thread);
        if (known)
            remember(capture, known, event);
    } else if (known && known->written_in != capture->chunks) {
        write_event(capture, &known->event, true);
        known->written_in = capture->chunks;
    }
    capture->described = event->thread;
}

__attribute__((flatten)) static void on_event(void *state, const struct event *event)
{
    struct capture *capture = state;

    if (!capture->is_open || event->thread != capture->described || event->kind == EVENT_THREAD ||
        event->kind == EVENT_HOST)
        prepare(capture, event);
    write_event(capture, event, false);
    capture->fired += markers_fired(event);
    if (event_is_marker(event) && (!capture->earliest || event->time < capture->earliest))
        capture->earliest = event->time;
    if (is_full(capture))
        output_flush(capture->writer.output);
}

static void on_run(void *state, const struct event *event)
{
    struct capture *capture = state;
    struct output *output = capture->writer.output;
    const struct run_event *run = &event->run;

    /* In parts, so that the buffer needs little spare space. */
    for (size_t done = 0, count; done < run->count; done += count) {
        count = earlier(run->count - done, RUN_PART);
        if (!capture->is_open || event->thread != capture->described)
            prepare(capture, event);

        char *cursor = output_reserve(output, count * MAX_RECORD);
        if (cursor && !output->error)
            output->used = (size_t)(encode_run(&capture->encoder, payload_of(capture), cursor,
                                               run->repeats + done, count, event->thread) -
                                    output->data);
        capture->fired += count;
        if (!capture->earliest || run->repeats[done].time < capture->earliest)
            capture->earliest = run->repeats[done].time;
        if (is_full(capture))
            output_flush(output);
    }
}

static void on_thread_end(void *state, uint32_t thread)
{
    struct capture *capture = state;

    table_delete(&capture->threads, find_thread(capture, thread));
}

/* An empty first chunk makes the file a trace from the outset. */
static void on_start(void *state, uint64_t time)
{
    struct capture *capture = state;
    struct output *output = capture->writer.output;
    struct capture_header header = {CAPTURE_MAGIC, htole32(CAPTURE_VERSION)};

    capture->start = time;
    output->seal = seal_chunk;
    output->sealer = capture;
    output_write(output, &header, sizeof header);
    open_chunk(capture);
    output_flush(output);
}

/* In a chunk of its own, so that a file that lacks only its last bytes keeps every event. */
static void on_finish(void *state, const struct report *report)
{
    struct capture *capture = state;
    struct output *output = capture->writer.output;
    char record[MAX_RECORD];

    seal_chunk(capture);
    open_chunk(capture);
    output_write(
        output, record,
        (size_t)(encode_completion(record, report->totals->end, report->stop_reason) - record));
    seal_chunk(capture);
    output->seal = NULL;
}

static void release(void *state)
{
    table_free(&((struct capture *)state)->threads);
}

const struct format capture_format = {
    .name = "capture",
    .extension = ".tbpf",
    .description = "every event, unfiltered; `tracebpf report` makes any format of it",
    .advice = "read it with `tracebpf report`",
    .is_timeline = true,
    .is_binary = true,
    .state_size = sizeof(struct capture),
    .ops = {.start = on_start,
            .event = on_event,
            .run = on_run,
            .thread_end = on_thread_end,
            .finish = on_finish},
    .release = release,
};
