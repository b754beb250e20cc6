/*
 * Replays a capture into the span builder; see docs/capture.md.
 *
 * Missing chunks are treated as markers lost by every thread at once, so nothing pairs across them.
 */
#include "lib/base/table.h"
#include "lib/base/units.h"
#include "lib/formats/capture/chunks.h"
#include "lib/formats/capture/records.h"

#include <errno.h>
#include <inttypes.h>

#define MAX_ACTIVE 262144 /* twice the builder's cap on threads */
#define MAX_TOLD_DAMAGES 5
/* Far from any count of real losses that it could cancel out. */
#define LOSSES_PER_GAP UINT32_C(0x9e3779b1)

/* A thread that has been described since the last gap. */
struct active {
    struct table_node node;
    uint32_t serial;
};

struct replay {
    struct source *source;
    struct builder *builder;
    struct table active;
    uint64_t start;
    uint64_t whole_to;        /* where the last chunk that was used ends */
    uint64_t sequence, fired; /* what the next chunk's header should say */
    uint64_t damages, unknown;
    uint32_t gaps;
    bool is_broken; /* the last chunk was given up part-way */
    bool knows_host, is_complete;
    struct chunks chunks;
    struct records records;
};

static void tell_damage(struct replay *replay, uint64_t from, uint64_t to, uint64_t lost)
{
    if (++replay->damages > MAX_TOLD_DAMAGES)
        return;
    source_say(replay->source, MESSAGE_WARNING,
               "it is damaged at byte %" PRIu64 ": skipped %s and lost %s event%s; using every "
               "whole chunk, so copy the file again if you can",
               from, format_size(to - from).text, format_count(lost).text, plural(lost));
}

static void add_gap(struct replay *replay, uint64_t lost, uint64_t until)
{
    struct event gap = {
        .kind = EVENT_GAP, .time = builder_totals(replay->builder)->end, .until = until};

    TABLE_EACH (&replay->active, struct active, thread) {
        gap.thread = thread->serial;
        builder_add(replay->builder, &gap);
    }
    table_free(&replay->active);
    /* Last, since it forgets the flows that the threads were still holding back. */
    builder_add(replay->builder, &(struct event){.kind = EVENT_GAP, .number = lost});
    replay->gaps++;
}

/* Returns whether the thread was not active before. */
static bool activate(struct replay *replay, uint32_t serial)
{
    if (table_find(&replay->active, &serial, sizeof serial))
        return false;
    struct active *thread =
        table_count(&replay->active) < MAX_ACTIVE ? malloc(sizeof *thread) : NULL;
    if (!thread)
        return false;
    thread->serial = serial;
    if (!table_add(&replay->active, thread, &thread->serial, sizeof thread->serial))
        free(thread);
    return true;
}

static void deactivate(struct replay *replay, uint32_t serial)
{
    struct active *thread = table_find(&replay->active, &serial, sizeof serial);

    if (thread)
        table_remove(&replay->active, thread);
    free(thread);
}

__attribute__((noinline)) static void add_event(struct replay *replay, const struct event *event)
{
    struct event changed;

    if (event->kind == EVENT_THREAD)
        activate(replay, event->thread);
    else if (event->kind == EVENT_THREAD_EXIT)
        deactivate(replay, event->thread);
    else if (event->kind == EVENT_HOST)
        replay->knows_host = true;
    if (replay->gaps && (event->kind == EVENT_ASYNC_BEGIN || event->kind == EVENT_ASYNC_END)) {
        changed = *event;
        changed.losses += replay->gaps * LOSSES_PER_GAP;
        event = &changed;
    }
    replay->fired += markers_in(event);
    builder_add(replay->builder, event);
}

/* A repeat matters only if the original may have been in a gap. */
static void add_repeat(struct replay *replay, const struct event *event)
{
    if (replay->gaps &&
        (event->kind == EVENT_THREAD ? activate(replay, event->thread)
                                     : event->kind == EVENT_HOST && !replay->knows_host))
        add_event(replay, event);
}

/* The hot loop of a report: the short cuts are inlined into it, and all else is kept out. */
__attribute__((noinline, flatten)) static void play_records(struct replay *replay,
                                                            const struct chunk *chunk)
{
    struct records *records = &replay->records;
    const struct event *event = NULL;

    records_start(records, chunk->payload, chunk->header.size);
    for (;;) {
        const char *record = records->cursor;
        enum decoded decoded = records_next(records, &event);

        if (decoded == DECODED_EVENT && event->kind < EVENT_THREAD && !replay->gaps) {
            /* All that add_event() would do for nearly every record. */
            replay->fired++;
            builder_add(replay->builder, event);
        } else if (decoded == DECODED_EVENT) {
            add_event(replay, event);
        } else if (decoded == DECODED_REPEAT) {
            add_repeat(replay, event);
        } else if (decoded == DECODED_UNKNOWN) {
            replay->unknown++;
        } else {
            replay->is_broken = decoded == DECODED_INVALID;
            replay->is_complete = decoded == DECODED_COMPLETION;
            replay->whole_to =
                chunk->offset + sizeof chunk->header +
                (replay->is_broken ? (uint64_t)(record - chunk->payload) : chunk->header.size);
            return;
        }
    }
}

static int play_chunk(struct replay *replay, const struct chunk *chunk)
{
    const struct chunk_header *header = &chunk->header;

    if (!replay->builder) {
        replay->start = header->start;
        replay->builder = source_begin(replay->source, header->start);
        if (!replay->builder)
            return -ECANCELED;
    }
    /* A chunk of another trace, or one seen before, is as good as damage. */
    if (replay->is_complete || header->start != replay->start ||
        header->sequence < replay->sequence)
        return 0;
    bool is_gap = replay->is_broken || header->sequence > replay->sequence;
    uint64_t lost = is_gap && header->fired > replay->fired ? header->fired - replay->fired : 0;
    if (is_gap || chunk->offset > replay->whole_to)
        tell_damage(replay, replay->whole_to, chunk->offset, lost);
    if (is_gap)
        add_gap(replay, lost, header->earliest);
    replay->sequence = (uint64_t)header->sequence + 1;
    replay->fired = header->fired;
    play_records(replay, chunk);
    return 0;
}

static void tell_the_rest(struct replay *replay)
{
    uint64_t unused = replay->chunks.offset - replay->whole_to;
    struct source *source = replay->source;

    if (replay->damages > MAX_TOLD_DAMAGES)
        source_say(source, MESSAGE_WARNING, "it is damaged in %s places in all",
                   format_count(replay->damages).text);
    if (replay->unknown)
        source_say(source, MESSAGE_WARNING,
                   "skipped %s record%s of an unknown kind; upgrade tracebpf to see them",
                   format_count(replay->unknown).text, plural(replay->unknown));
    if (replay->is_complete && unused)
        source_say(source, MESSAGE_WARNING,
                   "ignored %s after its completion record at byte %" PRIu64
                   "; keep each capture in a file of its own",
                   format_size(unused).text, replay->whole_to);
    else if (unused)
        source_say(source, MESSAGE_WARNING,
                   "it is cut short or damaged at byte %" PRIu64 ", and has no completion record; "
                   "using every whole chunk, so the end of the trace is missing",
                   replay->whole_to);
    else if (!replay->is_complete)
        source_say(source, MESSAGE_WARNING,
                   "it has no completion record: the tracer was killed or is still running, or the "
                   "file was cut short; the end of the trace may be missing");
}

static int finish(struct replay *replay, bool has_header)
{
    if (!replay->builder) {
        source_say(replay->source, MESSAGE_ERROR, "%s",
                   has_header ? "the capture is cut short or damaged before its first whole chunk; "
                                "copy it again, or record another"
                              : "it is not a trace: byte 0 starts no capture header, and no chunk "
                                "follows; give a .tbpf capture or Chrome JSON");
        return -EINVAL;
    }
    tell_the_rest(replay);
    if (replay->unknown)
        builder_add(replay->builder,
                    &(struct event){.kind = EVENT_SKIPPED, .number = replay->unknown});
    int error = replay->is_complete ? builder_finish(replay->builder, replay->records.end,
                                                     replay->records.stop_reason)
                                    : builder_finish(replay->builder, 0, STOP_INCOMPLETE);
    if (error)
        source_say(replay->source, MESSAGE_ERROR, "out of memory");
    return error;
}

static int play(struct replay *replay)
{
    int status = chunks_start(&replay->chunks);
    bool has_header = status > 0;
    struct chunk chunk;

    replay->whole_to = replay->chunks.offset;
    while (status >= 0 && (status = chunks_next(&replay->chunks, &chunk)) > 0)
        status = play_chunk(replay, &chunk);
    return status < 0 ? status : finish(replay, has_header);
}

int capture_read(struct source *source)
{
    struct replay *replay = calloc(1, sizeof *replay);

    if (!replay) {
        source_say(source, MESSAGE_ERROR, "out of memory");
        return -ENOMEM;
    }
    replay->source = replay->chunks.source = source;
    int error = play(replay);
    table_free(&replay->active);
    free(replay);
    return error;
}
