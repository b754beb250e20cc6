#include "lib/flight/window.h"

#include "lib/base/units.h"
#include "lib/spans/inspect.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

#define SEGMENTS_A_WINDOW 16
#define PRELUDES_A_WINDOW 4
#define MIN_SEGMENT_TIME (5 * MILLISECOND)
#define TIME_TO_RESTATE (20 * MICROSECOND) /* a segment lasts this long for each prelude event */
#define SLACK ((RESTATE_OVERRUN + 1) * (size_t)MAX_PACKED)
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
        size += (segment == window->open ? segment->limit + MAX_PACKED : segment->used) + PAGE;
    }
    return size;
}

static void store(struct window *window, const struct event *event)
{
    struct segment *segment = window->open;

    segment->used = (size_t)(pack_event(&window->packing, segment->data + segment->used, event) -
                             segment->data);
}

static void take_state(void *context, const struct event *event)
{
    struct window *window = context;

    if (event->kind == EVENT_BEGIN || event->kind == EVENT_ASYNC_BEGIN)
        window->open->carried_from = MIN(window->open->carried_from, event->time);
    window->restated++;
    store(window, event);
}

static bool is_full(void *context)
{
    const struct window *window = context;

    return window->open->used + SLACK > window->size / PRELUDES_A_WINDOW;
}

/* A large prelude is paid for by a longer segment, in both time and size. */
static void write_prelude(struct window *window)
{
    struct segment *segment = window->open;

    memset(&window->packing, 0, sizeof window->packing);
    window->restated = 0;
    if (window->host.kind == EVENT_HOST)
        store(window, &window->host);
    segment->lacks_state =
        !builder_restate(window->builder, &(struct restater){take_state, is_full, window});
    segment->prelude = segment->used;
    segment->limit = segment->used + MAX(segment->used, window->size / SEGMENTS_A_WINDOW);
    window->segment_time = MAX(window->length / SEGMENTS_A_WINDOW,
                               MIN_SEGMENT_TIME + window->restated * TIME_TO_RESTATE);
}

static void open_segment(struct window *window)
{
    /* Mapped, so that only the part in use is resident, and dropping it gives that back. */
    size_t mapped = sizeof(struct segment) + 2 * window->size / PRELUDES_A_WINDOW + SLACK;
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
                                .carried_from = UINT64_MAX,
                                .first = UINT64_MAX,
                                .lost_before = window->lost};
    if (window->count == MAX_SEGMENTS)
        drop_oldest(window);
    window->segments[window->count++] = segment;
    write_prelude(window);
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

static void keep_host(struct window *window, const struct event *event)
{
    char *cursor = window->host_strings;

    window->host = *event;
    window->host.group = text_of(NULL);
    window->host.name =
        text_copy(&cursor, (struct text){event->name.data, MIN(event->name.size, NAME_MAX_BYTES)});
    window->host.text =
        text_copy(&cursor, (struct text){event->text.data, MIN(event->text.size, NAME_MAX_BYTES)});
}

static uint64_t present(const struct window *window)
{
    return MAX(window->now, builder_totals(window->builder)->end);
}

void window_add(struct window *window, const struct event *event)
{
    struct segment *segment = window->open;
    bool is_marker = event->kind < EVENT_THREAD;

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
    segment->last = MAX(segment->last, event->time);
    if (is_marker) {
        segment->first = MIN(segment->first, event->time);
    } else {
        segment->lost += event->kind == EVENT_GAP ? event->number : 0;
        if (event->kind == EVENT_HOST)
            keep_host(window, event);
        if (event->kind == EVENT_GAP || event->kind == EVENT_BLIND || event->kind == EVENT_WAIT)
            segment->last = MAX(segment->last, event->until);
        /* Its time is the start of a wait that may have only just ended, or not at all. */
        if (event->kind == EVENT_STACK)
            segment->last = MAX(segment->last, present(window));
    }
    /* News can be about the distant past, such as a thread's birth. */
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
    uint64_t carried_from = clip->count ? clip->segments[0]->carried_from : UINT64_MAX;
    /* A span's begin is nudged if it ties with the start. */
    clip->start = MAX(MIN(first, carried_from) - 1, start);
    clip->whole_from = MAX(MAX(first - 1, start), dropped_until);
    clip->has_carried = carried_from < first;
    clip->lacks_state = clip->count && clip->segments[0]->lacks_state;
    clip->unplaced = MAX(window->lost, lost) - lost;
}

void window_free(struct window *window)
{
    while (window->count)
        drop_oldest(window);
    window->open = NULL;
}

int clip_play(struct clip *clip, void (*take)(void *context, const struct event *event),
              void *context)
{
    struct packing *packing = malloc(sizeof *packing);

    for (size_t i = 0; packing && i < clip->count; i++) {
        struct segment *segment = clip->segments[i];
        const char *wanted = segment->data + (i ? segment->prelude : 0);
        const char *end = segment->data + (i + 1 < clip->count ? segment->used : clip->last_size);

        memset(packing, 0, sizeof *packing);
        for (const char *cursor = segment->data; cursor < end;) {
            const struct event *event = unpack_event(packing, &cursor);

            if (cursor > wanted)
                take(context, event);
        }
        release(segment);
        clip->segments[i] = NULL;
    }
    int error = packing ? 0 : -ENOMEM;
    free(packing);
    return error;
}

void clip_free(struct clip *clip)
{
    for (size_t i = 0; i < clip->count; i++)
        release(clip->segments[i]);
    clip->count = 0;
}
