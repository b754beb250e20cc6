#include "loader/sources/fast/block.h"

#include "usdt/tracebpf/abi.h"

#define AHEAD_WORDS 128

#define MAX_STRING_WORDS (TRACEBPF_RECORD_WORDS_ - 3)
#define CLOCK_ERROR 1000000 /* ns: more than a conversion can be out, short of a jump */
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

void block_lease(struct block *block, uint32_t thread, uint32_t position, uint64_t time)
{
    block->thread = thread;
    block->position = block->end = position;
    block->expects_fence = true;
    block->damaged = block->held = false;
    block->conversion = block->owner->conversion;
    block->last = block->polled = time;
    block->latest = time + LEASE_NS + CLOCK_ERROR;
}

void block_refresh(struct block *block)
{
    /* Pairs with the writer's release. */
    uint64_t end = __atomic_load_n(block->words, __ATOMIC_ACQUIRE);

    block->end = end < TRACEBPF_BLOCK_WORDS_ ? (uint32_t)end : TRACEBPF_BLOCK_WORDS_;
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
    if (block->expects_fence && block->position < end) {
        block->expects_fence = false;
        if (word_at(block, block->position++) != TRACEBPF_FENCE_)
            give_up(reader, block);
    }
    if (block->position >= end || block->damaged)
        return false;
    __builtin_prefetch(block->words + block->position + AHEAD_WORDS);
    stamp->head = word_at(block, block->position);
    stamp->size = (uint8_t)(stamp->head >> TRACEBPF_WORDS_SHIFT_);
    stamp->fixed = (uint8_t)stamp->head > TRACEBPF_END_ ? 3 : 2;
    if (stamp->size - stamp->fixed > MAX_STRING_WORDS || stamp->size > end - block->position) {
        if (stamp->head != TRACEBPF_FENCE_)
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

    for (struct stamped stamp; peek_head(reader, block, end, &stamp); lost++)
        block->position += stamp.size;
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
    uint8_t kind = (uint8_t)head;
    /* Only the kernel may change the pause, so a stamped one counts as an unknown marker. */
    struct marker marker = {.kind = kind == TRACEBPF_PAUSE_ || kind == TRACEBPF_RESUME_ ? 0 : kind,
                            .is_scoped = head & TRACEBPF_SCOPED_,
                            .origin = (uint32_t)(head >> 32)};

    marker.name = take_string(head & TRACEBPF_HAS_NAME_, TRACEBPF_NAME_WORDS_, &words, &count);
    marker.group = take_string(head & TRACEBPF_HAS_GROUP_, TRACEBPF_NAME_WORDS_, &words, &count);
    marker.text = take_string(head & TRACEBPF_HAS_TEXT_, TRACEBPF_TEXT_WORDS_, &words, &count);
    return marker;
}

static struct event event_of(const struct block *block, const struct stamped *stamp,
                             struct marker marker, struct shortened_strings *shortened)
{
    /* A kind with a value has no use for its origin, and an async one needs the losses there. */
    if (stamp->fixed == 3) {
        marker.value = word_at(block, block->position + 2);
        marker.origin = block->owner->losses;
    }

    struct event event = marker_to_event(&marker, shortened);
    event.time = stamp->time;
    event.thread = block->thread;
    event.module = (uint16_t)((uint32_t)stamp->head >> TRACEBPF_MODULE_SHIFT_) % MAX_MODULES;
    event.is_paused = block->owner->paused;
    return event;
}

NOINLINE static void add_unknown(struct block_reader *reader, const struct block *block,
                                 const struct stamped *stamp)
{
    uint64_t words[MAX_STRING_WORDS];
    size_t count = stamp->size - stamp->fixed;
    struct shortened_strings shortened;

    memcpy(words, block->words + block->position + stamp->fixed, count * sizeof *words);

    struct event event = event_of(block, stamp, parse(stamp->head, words, count), &shortened);
    batch_add_copy(reader->batch, &event);
}

/* A known marker's strings are too short to need shortening. */
NOINLINE static void add_with_value(struct block_reader *reader, const struct block *block,
                                    const struct stamped *stamp, const struct known_marker *known)
{
    struct shortened_strings unused;
    struct event event = event_of(block, stamp, known->marker, &unused);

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
    known->has_value = stamp->fixed == 3 && known->marker.kind != TRACEBPF_INSTANT_ &&
                       known->marker.kind != TRACEBPF_LOG_;
    known->event = event_of(block, stamp, known->marker, &unused);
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
    uint64_t difference =
        (known->head ^ stamp->head) | (known->event.is_paused ^ block->owner->paused);
    for (uint32_t i = 0; i < count; i++)
        difference |= known->words[i] ^ words[i];
    if (difference && known->used_in == reader->batch_number)
        return NULL;
    if (difference)
        learn(reader, block, stamp, words, known);
    known->used_in = reader->batch_number;
    return known;
}

ALWAYS_INLINE void add(struct block_reader *reader, const struct block *block,
                       const struct stamped *stamp)
{
    const struct known_marker *known =
        stamp->size - stamp->fixed <= KNOWN_WORDS ? recall(reader, block, stamp) : NULL;
    struct event *event;

    if (!known) {
        add_unknown(reader, block, stamp);
    } else if (known->has_value) {
        add_with_value(reader, block, stamp, known);
    } else if ((event = batch_add(reader->batch, &known->event))) {
        event->time = stamp->time;
        event->thread = block->thread;
    }
    reader->markers++;
}

ALWAYS_INLINE void take(struct block_reader *reader, struct block *block,
                        const struct stamped *stamp)
{
    if (reader->batch)
        add(reader, block, stamp);
    block->last = stamp->time;
    block->position += stamp->size;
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

static bool concerns_one_thread(uint64_t head)
{
    uint8_t kind = (uint8_t)head;

    return kind < TRACEBPF_ASYNC_BEGIN_ || kind == TRACEBPF_INSTANT_ || kind == TRACEBPF_LOG_;
}

void block_take(struct block_reader *reader, struct block *block, uint64_t time, uint64_t others)
{
    struct stamped stamp;

    if (!block->thread || block->held)
        return;
    while (!batch_is_full(reader->batch) && peek(reader, block, block->end, &stamp) &&
           stamp.time < time && stamp.time <= reader->until &&
           (stamp.time <= others || concerns_one_thread(stamp.head)))
        take(reader, block, &stamp);
}

/* Counts the markers before `end`, whatever fences lie between them. */
static uint64_t pass_over(struct block_reader *reader, struct block *block, uint32_t end)
{
    uint64_t count = 0;
    struct stamped stamp;

    block->expects_fence = false;
    while (block->position < end && !block->damaged) {
        if (!peek_head(reader, block, end, &stamp)) {
            block->position++;
            continue;
        }
        count += convert(&block->owner->conversion, word_at(block, block->position + 1)) <=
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

    while (block->thread && peek(reader, block, end, &stamp)) {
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
