/*
 * A span's name, arguments and duration are final only at its end, but the spans inside it must be
 * kept or dropped before that. So each event goes to a builder of its own, which only judges
 * spans, and waits in a queue until every begin before it has a verdict. Sinks then see an ordinary
 * trace, only later.
 *
 * One span around a whole program holds back everything, so the queue is encoded as a capture is,
 * and spills to disk. If the disk is full, begins go on unjudged.
 */
#include "lib/pipeline/holdback.h"

#include "lib/base/spill.h"
#include "lib/base/units.h"
#include "lib/stream/codec.h"

#include <stdlib.h>

#define SEGMENT_SIZE (128 * KIB)
#define SEGMENT_SPACE (SEGMENT_SIZE + MAX_RECORD + MAX_STACK_BYTES)

/* Records that decode on their own. */
struct held_segment {
    uint32_t size, begins;
    char data[SEGMENT_SPACE];
};

#define SEGMENT_HEAD offsetof(struct held_segment, data)

struct holdback {
    const struct conditions *conditions;
    void (*take)(void *context, const struct event *event);
    void *context;
    bool is_timed, has_failed;
    uint64_t markers;

    struct filter no_filter;
    struct totals totals;
    struct builder *judge;

    struct spill segments;
    struct spill verdicts; /* an enum where_match for each begin, in a byte */
    struct held_segment filling, playing;
    struct encoder encoder;
    struct decoder decoder;

    uint64_t released; /* begins */
    uint64_t copied_from;
    char copied[SEGMENT_SIZE]; /* the verdicts of `playing` when it was read, to spare the disk */
    struct event next;
    bool has_next;
};

static bool begins_span(const struct event *event)
{
    return event_is_begin(event) || event->kind == EVENT_ASYNC_BEGIN ||
           event->kind == EVENT_MAKE_ASYNC;
}

/* An event has space for only 32 bits of its begin's number, which is enough to count back. */
static void on_measure(void *state, const struct span *span, bool counts)
{
    struct holdback *holdback = state;
    uint32_t number = span_begin_number(span);
    uint64_t age = (uint32_t)holdback->verdicts.end - number;
    /* Then it is only leaving its stack, and will end later. */
    bool goes_on = !counts && !span->serial;

    if (!number || goes_on || age >= holdback->verdicts.end - holdback->released)
        return;

    enum where_match match = !conditions_hold(holdback->conditions, span, false) ? MATCH_NO
                             : span->is_leaked                                   ? MATCH_LEAKED
                                                                                 : MATCH_YES;
    spill_set_byte(&holdback->verdicts, holdback->verdicts.end - 1 - age, (char)match);
}

struct holdback *holdback_new(const struct filter *filter, uint64_t start, bool is_timed,
                              void (*take)(void *context, const struct event *event), void *context)
{
    static const struct sink_ops ops = {.measure = on_measure, .needs = NEEDS_BEGIN_NUMBERS};
    struct holdback *holdback = calloc(1, sizeof *holdback);

    if (!holdback)
        return NULL;
    holdback->conditions = &filter->where;
    holdback->take = take;
    holdback->context = context;
    holdback->is_timed = is_timed;
    holdback->totals.start = holdback->totals.end = start;
    holdback->judge = builder_new(&holdback->no_filter, &(struct sinks){1, {{&ops, holdback}}},
                                  &holdback->totals);
    encoder_start(&holdback->encoder);
    if (holdback->judge)
        return holdback;
    free(holdback);
    return NULL;
}

void holdback_free(struct holdback *holdback)
{
    if (!holdback)
        return;
    builder_free(holdback->judge);
    spill_free(&holdback->segments);
    spill_free(&holdback->verdicts);
    free(holdback);
}

static void start_playing(struct holdback *holdback)
{
    const struct held_segment *segment = &holdback->playing;

    holdback->copied_from = holdback->released;
    holdback->has_failed |=
        spill_read(&holdback->verdicts, holdback->released, holdback->copied, segment->begins) != 0;
    decoder_start(&holdback->decoder, segment->data, segment->size);
}

/* Decodes `next`, unless it has it. Returns false if every closed segment has been played. */
static bool peek(struct holdback *holdback)
{
    struct decoder *decoder = &holdback->decoder;
    struct spill *segments = &holdback->segments;
    struct held_segment *segment = &holdback->playing;
    struct decoder_slot *slot;

    while (!holdback->has_next && !holdback->has_failed) {
        if (decoder->cursor != decoder->limit) {
            holdback->has_next = decoder_next(decoder, &slot) <= DECODED_EVENT;
            holdback->has_failed = !holdback->has_next;
            if (holdback->has_next)
                holdback->next = decoder_event(decoder, slot);
        } else if (segments->needed == segments->end) {
            break;
        } else if (spill_read(segments, segments->needed, segment, SEGMENT_HEAD) ||
                   spill_read(segments, segments->needed + SEGMENT_HEAD, segment->data,
                              segment->size)) {
            holdback->has_failed = true;
        } else {
            spill_discard(segments, segments->needed + SEGMENT_HEAD + segment->size);
            start_playing(holdback);
        }
    }
    return holdback->has_next;
}

static enum where_match next_verdict(const struct holdback *holdback)
{
    char verdict = holdback->copied[holdback->released - holdback->copied_from];

    if (verdict == MATCH_UNJUDGED)
        spill_read(&holdback->verdicts, holdback->released, &verdict, 1);
    return (enum where_match)verdict;
}

static void release(struct holdback *holdback, uint64_t before, bool needs_verdicts)
{
    struct event *event = &holdback->next;

    while (peek(holdback) && !(event_is_marker(event) && event->time >= before)) {
        if (begins_span(event)) {
            event->match = next_verdict(holdback);
            if (event->match == MATCH_UNJUDGED && needs_verdicts)
                break;
            holdback->released++;
        }
        holdback->has_next = false;
        holdback->markers -= event_markers(event);
        holdback->take(holdback->context, event);
    }
    spill_discard(&holdback->verdicts, holdback->released);
}

static void close_segment(struct holdback *holdback)
{
    struct held_segment *segment = &holdback->filling;
    size_t size = SEGMENT_HEAD + segment->size;

    if (segment->size && spill_add(&holdback->segments, segment, size)) {
        release(holdback, UINT64_MAX, false);
        holdback->has_failed |= spill_add(&holdback->segments, segment, size) != 0;
    }
    segment->size = segment->begins = 0;
    encoder_start(&holdback->encoder);
}

/* Where a name is final at the begin, a span that it rules out need hold nothing back. */
static char first_verdict(const struct holdback *holdback, const struct event *event)
{
    struct text name = event->kind == EVENT_ASYNC_BEGIN                      ? event->async.name
                       : event->kind == EVENT_BEGIN && event->begin.is_scope ? event->edge.name
                                                                             : text_of(NULL);

    return name.data && !conditions_allow_name(holdback->conditions, name) ? MATCH_NO
                                                                           : MATCH_UNJUDGED;
}

static uint32_t number_begin(struct holdback *holdback, const struct event *event)
{
    char verdict = first_verdict(holdback, event);

    if (spill_add(&holdback->verdicts, &verdict, 1)) {
        close_segment(holdback);
        release(holdback, UINT64_MAX, false);
        holdback->has_failed |= spill_add(&holdback->verdicts, &verdict, 1) != 0;
    }
    holdback->filling.begins++;
    return (uint32_t)holdback->verdicts.end;
}

void holdback_add(struct holdback *holdback, const struct event *event)
{
    struct held_segment *segment = &holdback->filling;
    struct event numbered = *event;

    numbered.begin_number = begins_span(event) ? number_begin(holdback, event) : 0;
    segment->size = (uint32_t)(encode_event(&holdback->encoder, segment->data,
                                            segment->data + segment->size, event, false) -
                               segment->data);
    holdback->markers += event_markers(event);
    if (event_is_marker(event))
        holdback->totals.end = later(holdback->totals.end, event->time);
    builder_add(holdback->judge, &numbered);
    if (segment->size < SEGMENT_SIZE && holdback->encoder.slot_count < MAX_SLOTS)
        return;
    close_segment(holdback);
    if (!holdback->is_timed)
        release(holdback, UINT64_MAX, true);
}

void holdback_release_before(struct holdback *holdback, uint64_t time)
{
    close_segment(holdback);
    release(holdback, holdback->is_timed ? time : UINT64_MAX, !holdback->is_timed);
}

bool holdback_finish(struct holdback *holdback, uint64_t end)
{
    holdback->totals.end = later(holdback->totals.end, end);
    builder_end_all(holdback->judge);
    close_segment(holdback);
    release(holdback, UINT64_MAX, false);
    return !holdback->has_failed;
}

uint64_t holdback_count(const struct holdback *holdback)
{
    return holdback->markers;
}

const struct builder *holdback_builder(const struct holdback *holdback)
{
    return holdback->judge;
}
