/*
 * A capture as a source of events; see docs/internals/capture.md.
 *
 * Missing chunks are treated as markers lost by every thread at once, so nothing pairs across them.
 */
#include "lib/formats/capture/capture.h"

#include "lib/base/units.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define MAX_ACTIVE 262144 /* twice the builder's cap on threads */
#define MAX_LISTED_DAMAGES 5
/* Added to async.losses at each gap, so that a begin and an end across one differ. */
#define GAP_SALT UINT32_C(0x9e3779b1)

/* A thread that has been described since the last gap. */
struct active_thread {
    struct table_node node;
    uint32_t serial;
};

struct capture_reader {
    struct source source;
    const struct observer *observer;
    struct table active;
    struct chunk chunk;
    bool has_unused_chunk, is_in_chunk;
    uint64_t latest;          /* the time of the latest marker */
    uint64_t intact_to;       /* where the last chunk that was used ends */
    uint64_t sequence, fired; /* expected in the next chunk's header */
    uint64_t damages, unknown;
    uint32_t gaps;
    bool is_broken; /* the last chunk was given up part-way */
    bool knows_host, is_complete;
    struct version1 version1;
    struct chunks chunks;
    struct decoder decoder;
};

static void warn_of_damage(struct capture_reader *reader, uint64_t from, uint64_t to, uint64_t lost)
{
    if (++reader->damages > MAX_LISTED_DAMAGES)
        return;
    observer_warn(reader->observer,
                  "it is damaged at byte %" PRIu64 ": skipped %s and lost %s event%s; using every "
                  "whole chunk, so copy the file again if you can",
                  from, format_size(to - from).text, format_count(lost).text, plural(lost));
}

static void warn_of_the_rest(struct capture_reader *reader)
{
    uint64_t unused = reader->chunks.offset - reader->intact_to;
    const struct observer *observer = reader->observer;

    if (reader->damages > MAX_LISTED_DAMAGES)
        observer_warn(observer, "it is damaged in %s places in all",
                      format_count(reader->damages).text);
    if (reader->unknown)
        observer_warn(observer,
                      "skipped %s record%s of an unknown kind; upgrade tracebpf to see them",
                      format_count(reader->unknown).text, plural(reader->unknown));
    if (reader->is_complete && unused)
        observer_warn(observer,
                      "ignored %s after its completion record at byte %" PRIu64
                      "; keep each capture in a file of its own",
                      format_size(unused).text, reader->intact_to);
    else if (unused)
        observer_warn(observer,
                      "it is cut short or damaged at byte %" PRIu64
                      ", and has no completion record; "
                      "using every whole chunk, so the end of the trace is missing",
                      reader->intact_to);
    else if (!reader->is_complete)
        observer_warn(
            observer,
            "it has no completion record: the tracer was killed or is still running, or the "
            "file was cut short; the end of the trace may be missing");
}

static void add_gap(struct capture_reader *reader, uint64_t lost, uint64_t until,
                    struct batch *batch)
{
    version1_flush(&reader->version1, batch);
    TABLE_EACH (&reader->active, struct active_thread, thread)
        batch_add(batch, &EVENT(EVENT_GAP, thread->serial, reader->latest, .gap.until = until));
    table_free(&reader->active);
    /* A gap with no thread makes the builder drop its pending flows, so it comes last. */
    batch_add(batch, &(struct event){.kind = EVENT_GAP, .gap.lost = lost});
    reader->gaps++;
}

/* Follows which threads there are. Returns whether the event describes one that was not active. */
static bool track_thread(struct capture_reader *reader, const struct event *event)
{
    struct table *active = &reader->active;
    struct active_thread *thread = table_find(active, &event->thread, sizeof event->thread);

    if (thread && event->kind == EVENT_THREAD_EXIT) {
        table_delete(active, thread);
        return false;
    }
    if (thread || event->kind != EVENT_THREAD || table_count(active) == MAX_ACTIVE)
        return false;
    thread = table_add_new(active, sizeof *thread, &event->thread, sizeof event->thread);
    if (thread)
        thread->serial = event->thread;
    return true;
}

NOINLINE static void add_event(struct capture_reader *reader, const struct decoder_slot *slot,
                               struct batch *batch)
{
    struct event event = decoder_event(&reader->decoder, slot);
    bool is_repeat = slot->meaning == DECODED_REPEAT;
    bool is_new = event.kind == EVENT_HOST && !reader->knows_host;

    /* Each chunk repeats descriptions. Use one only if a gap may have lost the original. */
    if (is_repeat && !reader->gaps)
        return;
    if (event.kind == EVENT_THREAD || event.kind == EVENT_THREAD_EXIT)
        is_new = track_thread(reader, &event);
    if (is_repeat && !is_new)
        return;

    reader->knows_host |= event.kind == EVENT_HOST;
    if (event.kind == EVENT_ASYNC_BEGIN || event.kind == EVENT_ASYNC_END ||
        event.kind == EVENT_MAKE_ASYNC || event.kind == EVENT_ASYNC_ENTER)
        event.async.losses += reader->gaps * GAP_SALT;
    reader->fired += markers_fired(&event);
    reader->latest = later(reader->latest, event_is_marker(&event) ? event.time : 0);
    if (reader->decoder.upgrade)
        version1_add(&reader->version1, event, &slot->fields, batch);
    else if (event_readings(&event))
        batch_add_copy(batch, &event);
    else
        batch_add(batch, &event);
}

/* `record` is where the decoder stopped. */
static void end_chunk(struct capture_reader *reader, enum decoded decoded, const char *record)
{
    const struct chunk *chunk = &reader->chunk;

    reader->is_in_chunk = false;
    reader->is_broken = decoded == DECODED_INVALID;
    reader->is_complete = decoded == DECODED_COMPLETION;
    reader->intact_to =
        chunk->offset + sizeof chunk->header +
        (reader->is_broken ? (uint64_t)(record - chunk->payload) : chunk->header.size);
}

/* All that add_event() would do for nearly every record: a begin or an end like an earlier one. */
static bool is_repeat(const struct capture_reader *reader, enum decoded decoded,
                      const struct decoder_slot *slot)
{
    return decoded == DECODED_SIMPLE && slot->event.kind <= EVENT_END && slot->event.token &&
           !slot->event.shortened && !reader->version1.imported.first;
}

static void close_run(struct capture_reader *reader, struct batch *batch, const struct repeat *end,
                      uint32_t thread)
{
    size_t count = (size_t)(end - batch_open_run(batch));

    reader->fired += count;
    reader->latest = later(reader->latest, count ? end[-1].time : 0);
    batch_close_run(batch, end, thread);
}

/* The hot loop of reading: the decoder's fast path is inlined into it, and all else is kept out. */
__attribute__((noinline, flatten)) static void read_records(struct capture_reader *reader,
                                                            struct batch *batch)
{
    struct decoder *decoder = &reader->decoder;
    struct decoder_slot *slot = NULL;
    struct repeat *end = batch_open_run(batch);
    uint32_t thread = decoder->thread;

    decoder->loan++;
    while (end < batch->repeats + BATCH_REPEATS) {
        const char *record = decoder->cursor;
        enum decoded decoded = decoder_next(decoder, &slot);
        bool repeats = is_repeat(reader, decoded, slot);

        if (!repeats || decoder->thread != thread) {
            close_run(reader, batch, end, thread);
            if (decoded <= DECODED_REPEAT)
                add_event(reader, slot, batch);
            else if (decoded == DECODED_UNKNOWN)
                reader->unknown++;
            else if (decoded != DECODED_NOTHING_YET)
                end_chunk(reader, decoded, record);
            if (!reader->is_in_chunk || decoded == DECODED_NOTHING_YET || batch_is_full(batch))
                return;
            end = batch_open_run(batch);
            thread = decoder->thread;
            continue;
        }
        slot->lent_in = decoder->loan;
        *end++ = (struct repeat){&slot->event, decoder->time, slot->event.place.frame};
    }
    close_run(reader, batch, end, thread);
}

static void start_chunk(struct capture_reader *reader, struct batch *batch)
{
    const struct chunk *chunk = &reader->chunk;
    const struct chunk_header *header = &chunk->header;

    /* A chunk of another trace, or one seen before, is as good as damage. */
    if (reader->is_complete || header->start != reader->source.start ||
        header->sequence < reader->sequence)
        return;

    bool is_gap = reader->is_broken || header->sequence > reader->sequence;
    uint64_t lost = is_gap && header->fired > reader->fired ? header->fired - reader->fired : 0;
    if (is_gap || chunk->offset > reader->intact_to)
        warn_of_damage(reader, reader->intact_to, chunk->offset, lost);
    if (is_gap)
        add_gap(reader, lost, header->earliest, batch);
    reader->sequence = (uint64_t)header->sequence + 1;
    reader->fired = header->fired;
    reader->decoder.upgrade = header->version <= 1 ? version1_upgrade : NULL;
    decoder_start(&reader->decoder, chunk->payload, header->size);
    reader->is_in_chunk = true;
}

static void finish(struct capture_reader *reader, struct batch *batch)
{
    warn_of_the_rest(reader);
    version1_flush(&reader->version1, batch);
    if (reader->unknown)
        batch_add(batch, &(struct event){.kind = EVENT_SKIPPED, .skipped.events = reader->unknown});
    reader->source.end = reader->is_complete ? reader->decoder.end : 0;
    reader->source.stop_reason =
        reader->is_complete ? reader->decoder.stop_reason : STOP_INCOMPLETE;
}

/* Events borrow their strings from their chunk, so a batch never holds those of two. */
static int next_batch(struct source *source, struct batch *batch)
{
    struct capture_reader *reader = (struct capture_reader *)source;

    if (!reader->is_in_chunk) {
        int status = reader->has_unused_chunk ? 1 : chunks_next(&reader->chunks, &reader->chunk);

        reader->has_unused_chunk = false;
        if (status == 0)
            finish(reader, batch);
        if (status <= 0)
            return status;
        start_chunk(reader, batch);
    }
    if (reader->is_in_chunk)
        read_records(reader, batch);
    return 1;
}

static void close_reader(struct source *source)
{
    struct capture_reader *reader = (struct capture_reader *)source;

    version1_flush(&reader->version1, NULL);
    table_free(&reader->active);
}

static int find_first_chunk(struct capture_reader *reader)
{
    int status = chunks_start(&reader->chunks);
    bool has_header = status > 0;

    reader->intact_to = reader->chunks.offset;
    if (status >= 0)
        status = chunks_next(&reader->chunks, &reader->chunk);
    if (status)
        return status < 0 ? status : 0;
    observer_error(reader->observer, "%s",
                   has_header ? "the capture is cut short or damaged before its first whole chunk; "
                                "copy it again, or record another"
                              : "it is not a trace: byte 0 starts no capture header, and no chunk "
                                "follows; give a .tbpf capture or Chrome JSON");
    return -EINVAL;
}

int capture_open(struct trace_file *file, struct source **source)
{
    struct capture_reader *reader = calloc(1, sizeof *reader);

    if (!reader)
        return observer_out_of_memory(file->observer);
    reader->observer = file->observer;
    reader->chunks.file = file;

    int error = find_first_chunk(reader);
    if (error) {
        free(reader);
        return error;
    }
    reader->source = (struct source){
        .next = next_batch, .close = close_reader, .start = reader->chunk.header.start};
    reader->latest = reader->source.start;
    reader->has_unused_chunk = true;
    *source = &reader->source;
    return 0;
}
