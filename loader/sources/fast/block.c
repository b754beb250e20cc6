#include "loader/sources/fast/block.h"

#include "lib/base/units.h"
#include "usdt/tracebpf/abi.h"

#define AHEAD_WORDS 128

#define MAX_STRING_WORDS (TRACEBPF_RECORD_WORDS_ - 5)
#define CLOCK_ERROR 1000000 /* ns: more than a conversion can be out, short of a jump */
#define MAX_COST 10000
#define CLOCK_JUMP 100000000

/* Where a marker is in its block, and when it fired. Each word is read once, so checks hold. */
struct stamped {
    uint64_t head, time;
    uint32_t size, fixed; /* in words: all of it, and what comes before the strings */
};

static uint64_t word_at(const struct block *block, uint32_t position)
{
    return __atomic_load_n(&block->words[position], __ATOMIC_RELAXED);
}

static uint32_t flags_of(uint64_t head)
{
    return (uint32_t)(head >> 32);
}

static uint8_t kind_of(uint64_t head)
{
    return flags_of(head) & TRACEBPF_KIND_MASK_;
}

static bool has_anchor(uint64_t head)
{
    return flags_of(head) & TRACEBPF_HAS_ANCHOR_;
}

static bool is_fence(uint64_t head)
{
    return head >> 8 == TRACEBPF_FENCE_ >> 8;
}

void block_lease(struct block *block, uint32_t thread, uint32_t position, uint8_t number,
                 uint64_t time)
{
    block->thread = thread;
    block->position = block->end = position;
    block->expected_fence = number;
    block->calibrations.count = 0;
    block->damaged = block->held = false;
    block->conversion = block->owner->conversion;
    block->last = block->polled = time;
    block->latest = time + LEASE_NS + CLOCK_ERROR;
}

void block_refresh(struct block *block)
{
    /* Pairs with the writer's release. */
    block->end = (uint16_t)__atomic_load_n(block->words, __ATOMIC_ACQUIRE) / sizeof *block->words;
}

static void report_gap(struct block_reader *reader, uint32_t thread, uint64_t lost, uint64_t time)
{
    reader->lost += lost;
    time = time < reader->until ? time : reader->until;
    if (reader->batch)
        batch_add(reader->batch, &EVENT(EVENT_GAP, thread, time, .gap = {lost, time}));
}

/* Stops reading a damaged block. How many markers are missing cannot be known. */
__attribute__((cold)) static void give_up(struct block_reader *reader, struct block *block)
{
    if (block->damaged)
        return;
    block->damaged = true;
    reader->damaged++;
    report_gap(reader, block->thread, 0, block->last);
}

/* Leaves out the time. Fails at `end`, and at the fence of the next lease. */
ALWAYS_INLINE bool peek_head(struct block_reader *reader, struct block *block, uint32_t end,
                             struct stamped *stamp)
{
    if (block->expected_fence && block->position < end) {
        uint64_t fence = word_at(block, block->position);

        /* That lease never started, as a signal handler jumped away. The next one's record follows.
         */
        if (is_fence(fence) && (uint8_t)fence != block->expected_fence)
            return false;
        block->expected_fence = 0;
        block->position++;
        if (!is_fence(fence))
            give_up(reader, block);
    }
    if (block->position >= end || block->damaged)
        return false;
    __builtin_prefetch(block->words + block->position + AHEAD_WORDS);
    stamp->head = word_at(block, block->position);
    stamp->size = (uint8_t)(flags_of(stamp->head) >> TRACEBPF_WORDS_SHIFT_);
    stamp->fixed =
        TRACEBPF_BARE_WORDS_ + (kind_of(stamp->head) > TRACEBPF_END_) + has_anchor(stamp->head);
    if (kind_of(stamp->head) == TRACEBPF_CALIBRATE_)
        stamp->fixed = TRACEBPF_BARE_WORDS_;
    if (stamp->size - stamp->fixed > MAX_STRING_WORDS || stamp->size > end - block->position) {
        if (!is_fence(stamp->head))
            give_up(reader, block);
        return false;
    }
    return true;
}

/* The counter has jumped, as in a suspend, so these markers cannot be placed in time. */
__attribute__((cold, noinline)) static void lose_lease(struct block_reader *reader,
                                                       struct block *block, uint32_t end)
{
    uint64_t lost = 0;

    for (struct stamped stamp; peek_head(reader, block, end, &stamp); block->position += stamp.size)
        lost += kind_of(stamp.head) != TRACEBPF_CALIBRATE_;
    report_gap(reader, block->thread, lost, block->last);
}

ALWAYS_INLINE bool peek(struct block_reader *reader, struct block *block, uint32_t end,
                        struct stamped *stamp)
{
    if (!peek_head(reader, block, end, stamp))
        return false;
    uint64_t time = convert(&block->conversion, word_at(block, block->position + 1));
    if (time - (block->latest - CLOCK_JUMP) > 2 * (uint64_t)CLOCK_JUMP) {
        lose_lease(reader, block, end);
        return false;
    }
    time = time < block->latest ? time : block->latest;
    stamp->time = time > block->last ? time : block->last + 1;
    return true;
}

/* If `is_present`, takes the next string from `*words`, of which `*count` are left. */
static struct text take_string(bool is_present, size_t max_words, const uint64_t **words,
                               size_t *count)
{
    size_t size = (*count < max_words ? *count : max_words) * sizeof **words;
    struct text text = {(const char *)*words, is_present ? strnlen((const char *)*words, size) : 0};
    size_t used = text.size / sizeof **words + (text.size < size);

    if (!is_present)
        return text_of(NULL);
    *words += used;
    *count -= used;
    return text;
}

/* The marker points to `words`, which are a copy that the process cannot change. */
static struct marker parse(uint64_t head, const uint64_t *words, size_t count)
{
    uint32_t flags = flags_of(head);
    uint8_t kind = kind_of(head);
    /* Only the kernel may change the pause, so a stamped one counts as an unknown marker. */
    struct marker marker = {.kind = kind == TRACEBPF_PAUSE_ || kind == TRACEBPF_RESUME_ ? 0 : kind,
                            .is_scoped = flags & TRACEBPF_SCOPED_,
                            .site = (uint32_t)head ^ TRACEBPF_SITE_BIAS_};

    marker.name = take_string(flags & TRACEBPF_HAS_NAME_, TRACEBPF_NAME_WORDS_, &words, &count);
    marker.group = take_string(flags & TRACEBPF_HAS_GROUP_, TRACEBPF_NAME_WORDS_, &words, &count);
    marker.text = take_string(flags & TRACEBPF_HAS_TEXT_, TRACEBPF_TEXT_WORDS_, &words, &count);
    return marker;
}

static uint32_t cost_of(const struct block *block, const struct stamped *stamp)
{
    const uint32_t *costs = block->owner->costs;

    return stamp->size == TRACEBPF_BARE_WORDS_ && costs[0] ? costs[0] : costs[1];
}

static struct event event_of(const struct block_reader *reader, const struct block *block,
                             const struct stamped *stamp, struct marker marker,
                             struct shortened_strings *shortened)
{
    uint16_t module = (uint16_t)(flags_of(stamp->head) >> TRACEBPF_MODULE_SHIFT_) % MAX_MODULES;

    marker.frame = word_at(block, block->position + 2);
    if (has_anchor(stamp->head))
        marker.anchor = word_at(block, block->position + TRACEBPF_BARE_WORDS_);
    if (kind_of(stamp->head) > TRACEBPF_END_) {
        marker.value = word_at(block, block->position + stamp->fixed - 1);
        marker.origin = block->owner->losses;
    }

    struct event event =
        marker_to_event(&marker, reader->modules ? &reader->modules[module] : NULL, shortened);
    event.time = stamp->time;
    event.thread = block->thread;
    event.module = module;
    event.is_paused = block->owner->paused;
    event.cost = cost_of(block, stamp);
    return event;
}

NOINLINE static void add_unknown(struct block_reader *reader, const struct block *block,
                                 const struct stamped *stamp)
{
    uint64_t words[MAX_STRING_WORDS];
    size_t count = stamp->size - stamp->fixed;
    struct shortened_strings shortened;

    memcpy(words, block->words + block->position + stamp->fixed, count * sizeof *words);

    struct event event =
        event_of(reader, block, stamp, parse(stamp->head, words, count), &shortened);
    batch_add_copy(reader->batch, &event);
}

/* A known marker's strings are too short to need shortening. */
NOINLINE static void add_known(struct block_reader *reader, const struct block *block,
                               const struct stamped *stamp, const struct known_marker *known)
{
    struct shortened_strings unused;
    struct event event = event_of(reader, block, stamp, known->marker, &unused);

    batch_add(reader->batch, &event);
}

NOINLINE static void learn(struct block_reader *reader, const struct block *block,
                           const struct stamped *stamp, const uint64_t *words,
                           struct known_marker *known)
{
    size_t count = stamp->size - stamp->fixed;
    struct shortened_strings unused;

    known->head = stamp->head;
    memcpy(known->words, words, count * sizeof *words);
    known->marker = parse(stamp->head, known->words, count);
    known->event = event_of(reader, block, stamp, known->marker, &unused);
    /* An end with no site has no frame either, so its repeats would differ from it. */
    if (stamp->fixed == TRACEBPF_BARE_WORDS_ && known->event.kind <= EVENT_END &&
        (known->event.place.site || known->event.kind == EVENT_BEGIN))
        known->event.token = event_new_token(&reader->last_token);
}

/* Returns NULL if its slot in the cache holds a marker that the batch still points to. */
ALWAYS_INLINE const struct known_marker *
recall(struct block_reader *reader, const struct block *block, const struct stamped *stamp)
{
    const uint64_t mixer = UINT64_C(0x9e3779b97f4a7c15);
    uint32_t count = stamp->size - stamp->fixed;
    uint64_t words[KNOWN_WORDS];
    uint64_t code = stamp->head * mixer;

    for (uint32_t i = 0; i < count; i++) {
        words[i] = word_at(block, block->position + stamp->fixed + i);
        code = (code ^ words[i]) * mixer;
    }

    struct known_marker *known = &reader->known[(code >> 32) * KNOWN_MARKERS >> 32];
    uint64_t difference = (known->head ^ stamp->head) |
                          (known->event.is_paused ^ block->owner->paused) |
                          (known->event.cost ^ cost_of(block, stamp));
    for (uint32_t i = 0; i < count; i++)
        difference |= known->words[i] ^ words[i];
    if (difference && known->used_in == reader->batch_number)
        return NULL;
    if (difference)
        learn(reader, block, stamp, words, known);
    known->used_in = reader->batch_number;
    return known;
}

/* An interrupt can stretch a run of calibrations, so each moves the estimate by only so much. */
static void calibrate(struct block *block, const struct stamped *stamp)
{
    uint32_t *cost = &block->owner->costs[stamp->size != TRACEBPF_BARE_WORDS_];
    /* The first is passed over, since it runs cold. */
    uint32_t place = block->calibrations.count++ % TRACEBPF_CALIBRATIONS_;

    if (place == 1)
        block->calibrations.first = stamp->time;
    if (place != TRACEBPF_CALIBRATIONS_ - 1)
        return;

    uint64_t sample = earlier((stamp->time - block->calibrations.first) / (place - 1), MAX_COST);
    /* A capture stores each change, so small ones are left out. */
    if (!*cost || 8 * sample < 7UL * *cost)
        *cost = (uint32_t)sample;
    else if (8 * sample > 10UL * *cost)
        *cost += *cost / 8 + 1;
}

/* The general way, for one marker. */
NOINLINE static void take(struct block_reader *reader, struct block *block,
                          const struct stamped *stamp)
{
    if (kind_of(stamp->head) == TRACEBPF_CALIBRATE_) {
        calibrate(block, stamp);
    } else if (reader->batch) {
        const struct known_marker *known =
            stamp->size - stamp->fixed <= KNOWN_WORDS ? recall(reader, block, stamp) : NULL;

        if (known)
            add_known(reader, block, stamp, known);
        else
            add_unknown(reader, block, stamp);
        reader->markers++;
    }
    block->last = stamp->time;
    block->frame = word_at(block, block->position + 2);
    block->position += stamp->size;
}

/* Whether the thread may have switched to a fiber, whose spans another thread may have begun. */
static bool has_jumped(const struct block *block, uint64_t frame)
{
    return frame - block->frame + FAR_FRAME >= 2 * FAR_FRAME;
}

/*
 * The hot loop of --fast: takes begins and ends before `before` as a run, for as long as nothing
 * is unusual about them. Returns whether it took any.
 */
static bool take_run(struct block_reader *reader, struct block *block, uint32_t end,
                     uint64_t before)
{
    struct batch *batch = reader->batch;

    if (!batch || block->expected_fence || block->damaged)
        return false;

    const struct conversion conversion = block->conversion;
    const uint64_t earliest = block->latest - earlier(CLOCK_JUMP, block->latest);
    struct repeat *first = batch_open_run(batch), *repeat = first;
    before = earlier(before, block->latest);
    while (block->position + TRACEBPF_BARE_WORDS_ <= end &&
           repeat < batch->repeats + BATCH_REPEATS) {
        struct stamped stamp = {.head = word_at(block, block->position),
                                .fixed = TRACEBPF_BARE_WORDS_};
        uint64_t time = convert(&conversion, word_at(block, block->position + 1));
        uint64_t frame = word_at(block, block->position + 2);
        const struct known_marker *known = NULL;

        __builtin_prefetch(block->words + block->position + AHEAD_WORDS);
        stamp.size = (uint8_t)(flags_of(stamp.head) >> TRACEBPF_WORDS_SHIFT_);
        stamp.time = later(time, block->last + 1);
        if ((flags_of(stamp.head) & (TRACEBPF_KIND_MASK_ | TRACEBPF_HAS_ANCHOR_)) -
                    TRACEBPF_BEGIN_ >
                1 ||
            time < earliest || stamp.time >= before || has_jumped(block, frame))
            break;
        /* Two branches, so that the compiler drops the loops from the first. */
        if (stamp.size == TRACEBPF_BARE_WORDS_)
            known = recall(reader, block, &stamp); /* NOLINT(bugprone-branch-clone) */
        else if (stamp.size - stamp.fixed <= KNOWN_WORDS && stamp.size <= end - block->position)
            known = recall(reader, block, &stamp);
        if (!known || !known->event.token)
            break;
        *repeat++ = (struct repeat){&known->event, stamp.time, frame};
        block->frame = frame;
        block->last = stamp.time;
        block->position += stamp.size;
    }
    reader->markers += (uint64_t)(repeat - first);
    batch_close_run(batch, repeat, block->thread);
    return repeat > first;
}

void block_reader_use(struct block_reader *reader, struct batch *batch)
{
    reader->batch = batch;
    reader->batch_number += !reader->batch_number || (batch && batch->count == 0);
}

uint64_t block_next(struct block_reader *reader, struct block *block)
{
    struct stamped stamp;

    if (!block->thread || block->held || !peek(reader, block, block->end, &stamp) ||
        stamp.time > reader->until)
        return MERGE_NOTHING;
    return stamp.time;
}

static bool concerns_one_thread(const struct block *block, uint64_t head)
{
    uint8_t kind = kind_of(head);

    return !block->owner->has_fibers && !has_anchor(head) &&
           !has_jumped(block, word_at(block, block->position + 2)) &&
           (kind < TRACEBPF_ASYNC_BEGIN_ || kind == TRACEBPF_INSTANT_ || kind == TRACEBPF_LOG_ ||
            kind == TRACEBPF_CALIBRATE_);
}

void block_take(struct block_reader *reader, struct block *block, uint64_t time, uint64_t others)
{
    uint64_t last = earlier(reader->until, block->owner->has_fibers ? others : UINT64_MAX);
    struct stamped stamp;

    if (!block->thread || block->held)
        return;
    while (!batch_is_full(reader->batch)) {
        if (take_run(reader, block, block->end, last < time ? last + 1 : time))
            continue;
        if (!peek(reader, block, block->end, &stamp) || stamp.time >= time ||
            stamp.time > reader->until ||
            (stamp.time > others && !concerns_one_thread(block, stamp.head)))
            return;
        take(reader, block, &stamp);
    }
}

/* Counts the markers before `end`, whatever fences lie between them. */
static uint64_t pass_over(struct block_reader *reader, struct block *block, uint32_t end)
{
    uint64_t count = 0;
    struct stamped stamp;

    block->expected_fence = 0;
    while (block->position < end && !block->damaged) {
        if (!peek_head(reader, block, end, &stamp)) {
            block->position++;
            continue;
        }
        count += kind_of(stamp.head) != TRACEBPF_CALIBRATE_ &&
                 convert(&block->owner->conversion, word_at(block, block->position + 1)) <=
                     reader->until;
        block->position += stamp.size;
    }
    return count;
}

/* Returns whether it got to the end of the lease, or to `end`, before the trace was over. */
static bool take_up_to(struct block_reader *reader, struct block *block, uint32_t end,
                       uint64_t time)
{
    struct stamped stamp;

    while (block->thread) {
        take_run(reader, block, end, earlier(time, reader->until));
        if (!peek(reader, block, end, &stamp))
            break;
        stamp.time = stamp.time < time ? stamp.time : time;
        if (stamp.time > reader->until)
            return false;
        take(reader, block, &stamp);
    }
    return true;
}

void block_take_all(struct block_reader *reader, struct block *block, uint64_t time)
{
    take_up_to(reader, block, block->end, time);
}

void block_flush(struct block_reader *reader, struct block *block, uint32_t end, uint64_t time,
                 uint32_t suspect)
{
    if (end > block->end && end > block->position)
        give_up(reader, block);
    end = end < block->end ? end : block->end;
    if (!take_up_to(reader, block, end, time) || block->position >= end || block->damaged)
        return;
    block->thread = 0;
    uint64_t lost = pass_over(reader, block, end);
    if (lost)
        report_gap(reader, suspect, lost, time);
}
