#include "lib/flight/window.h"

#include "lib/base/units.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

#define SEGMENTS_A_WINDOW 16
#define CHECKPOINTS_A_WINDOW 4
#define MIN_SEGMENT_TIME (5 * MILLISECOND)
#define TIME_TO_CHECKPOINT \
    (20 * MICROSECOND) /* a segment lasts this long for each checkpoint event */
#define LONGEST_RECORD (MAX_RECORD + (size_t)MAX_STACK_BYTES)
#define SLACK (CHECKPOINT_OVERRUN * (size_t)MAX_RECORD + LONGEST_RECORD)
#define PAGE (4 * KIB)

static void release(struct segment *segment)
{
    if (segment && --segment->holders == 0)
        munmap(segment, segment->mapped);
}

static void drop_oldest(struct window *window)
{
    window->dropped_until = MAX(window->dropped_until, window->segments[0]->last);
    release(window->segments[0]);
    memmove(window->segments, window->segments + 1, --window->count * sizeof(struct segment *));
}

static void drop_before(struct window *window, uint64_t time)
{
    while (window->count > 1 && window->segments[0]->last < time) {
        window->aged_until = MAX(window->aged_until, window->segments[0]->last);
        drop_oldest(window);
    }
}

/* Counts the open segment as full. */
static size_t size_held(const struct window *window)
{
    size_t size = 0;

    for (size_t i = 0; i < window->count; i++) {
        const struct segment *segment = window->segments[i];
        size += (segment == window->open ? segment->limit + LONGEST_RECORD : segment->used) + PAGE;
    }
    return size;
}

static void store(struct window *window, const struct event *event)
{
    struct segment *segment = window->open;

    segment->used = (size_t)(encode_event(&window->encoder, segment->data,
                                          segment->data + segment->used, event, false) -
                             segment->data);
}

static void take_state(void *context, const struct event *event)
{
    struct window *window = context;

    if (event_is_begin(event) || event->kind == EVENT_ASYNC_BEGIN)
        window->open->replayed_from = MIN(window->open->replayed_from, event->time);
    window->checkpoint_events++;
    store(window, event);
}

static bool is_full(void *context)
{
    const struct window *window = context;

    return window->open->used + SLACK > window->size / CHECKPOINTS_A_WINDOW;
}

/* A large checkpoint is paid for by a longer segment, in both time and size. */
static void write_checkpoint(struct window *window)
{
    struct segment *segment = window->open;

    encoder_start(&window->encoder);
    window->checkpoint_events = 0;

    segment->lacks_state = !pipeline_checkpoint(
        window->pipeline, &(struct checkpoint_writer){take_state, is_full, window});
    segment->checkpoint_size = segment->used;
    segment->limit = segment->used + MAX(segment->used, MIN(window->size / SEGMENTS_A_WINDOW, GIB));
    window->segment_time = MAX(window->length / SEGMENTS_A_WINDOW,
                               MIN_SEGMENT_TIME + window->checkpoint_events * TIME_TO_CHECKPOINT);
}

static void open_segment(struct window *window)
{
    /* Mapped, so that only the part in use is resident, and dropping it gives that back. */
    size_t mapped = sizeof(struct segment) + 2 * window->size / CHECKPOINTS_A_WINDOW + SLACK;
    struct segment *segment = mmap(NULL, mapped, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    window->written += window->open ? window->open->used : 0;
    window->open = segment == MAP_FAILED ? NULL : segment;
    window->closes_at = 0;
    /* Events are about to go missing, so what came before them can never be played on. */
    while (!window->open && window->count)
        drop_oldest(window);
    if (!window->open)
        return;
    madvise(segment, mapped, MADV_NOHUGEPAGE);
    *segment = (struct segment){.holders = 1,
                                .mapped = mapped,
                                .replayed_from = UINT64_MAX,
                                .first = UINT64_MAX,
                                .lost_before = window->lost};
    if (window->count == MAX_SEGMENTS)
        drop_oldest(window);
    window->segments[window->count++] = segment;
    write_checkpoint(window);
    while (window->count > 1 && size_held(window) > window->size)
        drop_oldest(window);
}

static void drop_old(struct window *window, uint64_t now)
{
    drop_before(window, window->keep_from ? window->keep_from : now - MIN(now, window->length));
}

void window_advance(struct window *window, uint64_t now)
{
    window->now = now;
    if (!window->open || (window->closes_at && now > window->closes_at))
        open_segment(window);
    drop_old(window, now);
}

static uint64_t present(const struct window *window)
{
    return MAX(window->now, pipeline_totals(window->pipeline)->end);
}

/* The event is of use to a dump that starts before this time. */
static uint64_t last_time_of(const struct window *window, const struct event *event)
{
    switch (event->kind) {
    case EVENT_GAP:
        return MAX(event->time, event->gap.until);
    case EVENT_BLIND:
        return MAX(event->time, event->blind.until);
    case EVENT_WAIT:
        return MAX(event->time, event->wait.until);
    case EVENT_STALL:
        return MAX(event->time, event->stall.until);
    case EVENT_HOLD:
    case EVENT_STACK:
    case EVENT_STACK_PENDING:
        /* Its time is the start of a wait that may have only just ended, or not at all. */
        return MAX(event->time, present(window));
    default:
        return event->time;
    }
}

void window_add(struct window *window, const struct event *event)
{
    struct segment *segment = window->open;

    if (!segment || segment->used > segment->limit ||
        (window->closes_at && event->time > window->closes_at)) {
        open_segment(window);
        segment = window->open;
    }
    if (!segment) {
        window->dropped_until = MAX(window->dropped_until, event->time);
        return;
    }
    store(window, event);
    segment->last = MAX(segment->last, last_time_of(window, event));
    if (event_is_marker(event))
        segment->first = MIN(segment->first, event->time);
    else if (event->kind == EVENT_GAP)
        segment->lost += event->gap.lost;
    /* Metadata can be about the distant past, such as a thread's birth. */
    if (!window->closes_at)
        window->closes_at = MAX(event->time, present(window)) + window->segment_time;
}

void window_clip(struct window *window, uint64_t from, struct clip *clip)
{
    uint64_t start = window->start;
    uint64_t dropped_until = window->dropped_until;
    uint64_t first = from = MAX(MAX(from, start), window->aged_until);
    size_t oldest = 0;

    for (; oldest + 1 < window->count && window->segments[oldest]->last < from; oldest++)
        dropped_until = MAX(dropped_until, window->segments[oldest]->last);
    *clip = (struct clip){.wanted_from = from, .last_size = window->open ? window->open->used : 0};
    uint64_t lost = window->count ? window->segments[oldest]->lost_before : window->lost;
    for (size_t i = oldest; i < window->count; i++) {
        struct segment *segment = clip->segments[clip->count++] = window->segments[i];

        segment->holders++;
        first = MIN(first, segment->first);
        lost += segment->lost;
    }
    uint64_t replayed_from = clip->count ? clip->segments[0]->replayed_from : UINT64_MAX;
    /* A span's begin is nudged if it ties with the start. */
    clip->start = MAX(MIN(first, replayed_from) - 1, start);
    clip->whole_from = MAX(MAX(first - 1, start), dropped_until);
    clip->has_replayed = replayed_from < first;
    clip->lacks_state = clip->count && clip->segments[0]->lacks_state;
    clip->unplaced = MAX(window->lost, lost) - lost;
}

void window_free(struct window *window)
{
    while (window->count)
        drop_oldest(window);
    window->open = NULL;
}

struct clip_reader {
    struct source source;
    const struct clip *clip;
    size_t next;             /* the segment after the decoder's */
    const char *wanted_from; /* only the first segment's checkpoint is needed */
    struct decoder decoder;
};

static void start_segment(struct clip_reader *reader)
{
    const struct clip *clip = reader->clip;
    size_t index = reader->next++;
    const struct segment *segment = clip->segments[index];

    reader->wanted_from = segment->data + (index ? segment->checkpoint_size : 0);
    decoder_start(&reader->decoder, segment->data,
                  reader->next < clip->count ? segment->used : clip->last_size);
}

static int next_batch(struct source *source, struct batch *batch)
{
    struct clip_reader *reader = (struct clip_reader *)source;
    struct decoder *decoder = &reader->decoder;
    struct decoder_slot *slot;

    if (decoder->cursor == decoder->limit && reader->next == reader->clip->count)
        return 0;
    if (decoder->cursor == decoder->limit)
        start_segment(reader);
    while (decoder->cursor < decoder->limit && !batch_is_full(batch)) {
        if (decoder_next(decoder, &slot) > DECODED_EVENT)
            return -EINVAL;

        struct event event = decoder_event(decoder, slot);
        if (decoder->cursor <= reader->wanted_from)
            continue;
        if (event_readings(&event))
            batch_add_copy(batch, &event);
        else
            batch_add(batch, &event);
    }
    return batch->has_failed ? -ENOMEM : 1;
}

struct source *clip_open(const struct clip *clip)
{
    struct clip_reader *reader = calloc(1, sizeof *reader);

    if (!reader)
        return NULL;
    reader->source = (struct source){.next = next_batch, .start = clip->start};
    reader->clip = clip;
    return &reader->source;
}

void clip_free(struct clip *clip)
{
    for (size_t i = 0; i < clip->count; i++)
        release(clip->segments[i]);
    clip->count = 0;
}
