#include "loader/sources/fast/block.h"

#include "loader/sources/markers.h"
#include "usdt/tracebpf/abi.h"

#define MARKERS_A_CHECK 16
#define AHEAD_WORDS 128
#define STRINGS_SHIFT 9
#define MAX_STRING_WORDS (TRACEBPF_RECORD_WORDS_ - 3)
#define CLOCK_ERROR 1000000 /* ns: more than a conversion can be out, short of a jump */
#define CLOCK_JUMP 100000000

_Static_assert(TRACEBPF_HAS_NAME_ >> STRINGS_SHIFT == STRING_NAME &&
                   TRACEBPF_HAS_GROUP_ >> STRINGS_SHIFT == STRING_GROUP &&
                   TRACEBPF_HAS_TEXT_ >> STRINGS_SHIFT == STRING_TEXT,
               "a head's strings are those of a marker_record");

/* What is checked is what is used, since each word is read once. */
struct marker {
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
    if (!reader->stopped)
        builder_add(
            reader->builder,
            &(struct event){
                .kind = EVENT_GAP, .thread = thread, .number = lost, .time = time, .until = time});
}

/* How many markers are missing cannot be known. */
__attribute__((cold)) static void give_up(struct block_reader *reader, struct block *block)
{
    if (block->damaged)
        return;
    block->damaged = true;
    reader->damaged++;
    report_gap(reader, block->thread, 0, block->last);
}

/* Leaves out the time. Fails at `end`, and at the fence of the next lease. */
__attribute__((always_inline)) static inline bool
peek_head(struct block_reader *reader, struct block *block, uint32_t end, struct marker *marker)
{
    if (block->expects_fence && block->position < end) {
        block->expects_fence = false;
        if (word_at(block, block->position++) != TRACEBPF_FENCE_)
            give_up(reader, block);
    }
    if (block->position >= end || block->damaged)
        return false;
    __builtin_prefetch(block->words + block->position + AHEAD_WORDS);
    marker->head = word_at(block, block->position);
    marker->size = (uint8_t)(marker->head >> TRACEBPF_WORDS_SHIFT_);
    marker->fixed = (uint8_t)marker->head > TRACEBPF_END_ ? 3 : 2;
    if (marker->size - marker->fixed > MAX_STRING_WORDS || marker->size > end - block->position) {
        if (marker->head != TRACEBPF_FENCE_)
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

    for (struct marker marker; peek_head(reader, block, end, &marker); lost++)
        block->position += marker.size;
    report_gap(reader, block->thread, lost, block->last);
}

__attribute__((always_inline)) static inline bool
peek(struct block_reader *reader, struct block *block, uint32_t end, struct marker *marker)
{
    if (!peek_head(reader, block, end, marker))
        return false;
    uint64_t time = convert(&block->conversion, word_at(block, block->position + 1));
    if (time - (block->latest - CLOCK_JUMP) > 2 * (uint64_t)CLOCK_JUMP) {
        lose_lease(reader, block, end);
        return false;
    }
    time = time < block->latest ? time : block->latest;
    marker->time = time > block->last ? time : block->last + 1;
    return true;
}

/* Makes the record that the kernel would have sent, and returns its size. */
static size_t rebuild(struct marker_record *record, char *strings, uint64_t head,
                      const uint64_t *words, size_t count)
{
    static const size_t limits[] = {TRACEBPF_NAME_WORDS_, TRACEBPF_NAME_WORDS_,
                                    TRACEBPF_TEXT_WORDS_};
    uint8_t kind = (uint8_t)head;
    char *end = strings;

    *record = (struct marker_record){
        .kind = kind == TRACEBPF_PAUSE_ || kind == TRACEBPF_RESUME_ ? 0 : kind,
        .flags = head & TRACEBPF_SCOPED_ ? MARKER_SCOPED : 0,
        .module = (uint16_t)((uint32_t)head >> TRACEBPF_MODULE_SHIFT_),
        .origin = (uint32_t)(head >> 32),
        .present = head >> STRINGS_SHIFT & (STRING_NAME | STRING_GROUP | STRING_TEXT)};
    for (unsigned i = 0; i < 3; i++) {
        if (!(record->present & 1U << i))
            continue;
        size_t room = count < limits[i] ? count : limits[i];
        size_t size = strnlen((const char *)words, room * sizeof *words);
        size_t used = size / sizeof *words + (size < room * sizeof *words);

        end = mempcpy(end, words, size);
        *end++ = 0;
        words += used;
        count -= used;
    }
    return (size_t)(end - strings);
}

__attribute__((always_inline)) static inline void deliver(struct block_reader *reader,
                                                          const struct block *block,
                                                          const struct marker *marker,
                                                          struct event *event)
{
    event->thread = block->thread;
    event->time = marker->time;
    event->paused = block->owner->paused;
    if (marker->fixed == 3) {
        event->number = word_at(block, block->position + 2);
        if (event->kind == EVENT_ASYNC_BEGIN || event->kind == EVENT_ASYNC_END)
            event->losses = block->owner->losses;
    }
    builder_add(reader->builder, event);
}

__attribute__((noinline)) static void
deliver_long(struct block_reader *reader, const struct block *block, const struct marker *marker)
{
    uint64_t words[MAX_STRING_WORDS];
    char strings[sizeof words + 3];
    size_t count = marker->size - marker->fixed;
    struct marker_record record;
    struct cut_strings cut;

    memcpy(words, block->words + block->position + marker->fixed, count * sizeof *words);
    size_t size = rebuild(&record, strings, marker->head, words, count);
    struct event event = decode_marker(&record, (struct text){strings, size}, &cut);
    deliver(reader, block, marker, &event);
}

__attribute__((noinline)) static void learn(struct known_marker *known, uint64_t head,
                                            const uint64_t *words, size_t count)
{
    struct marker_record record;
    struct cut_strings unused; /* Nothing this short is cut. */
    size_t size = rebuild(&record, known->strings, head, words, count);

    known->head = head;
    memcpy(known->words, words, count * sizeof *words);
    known->event = decode_marker(&record, (struct text){known->strings, size}, &unused);
    known->memo = NULL;
    known->event.memo = &known->memo;
}

__attribute__((always_inline)) static inline struct event *
recall(struct block_reader *reader, const struct block *block, const struct marker *marker)
{
    const uint64_t mixer = UINT64_C(0x9e3779b97f4a7c15);
    uint32_t count = marker->size - marker->fixed;
    uint64_t words[KNOWN_WORDS];
    uint64_t code = marker->head * mixer;

    for (uint32_t i = 0; i < count; i++) {
        words[i] = word_at(block, block->position + marker->fixed + i);
        code = (code ^ words[i]) * mixer;
    }
    struct known_marker *known = &reader->known[(code >> 32) * KNOWN_MARKERS >> 32];
    uint64_t difference = known->head ^ marker->head;
    for (uint32_t i = 0; i < count; i++)
        difference |= known->words[i] ^ words[i];
    if (difference)
        learn(known, marker->head, words, count);
    return &known->event;
}

__attribute__((always_inline)) static inline void
take(struct block_reader *reader, struct block *block, const struct marker *marker)
{
    if (!reader->stopped) {
        if (marker->size - marker->fixed <= KNOWN_WORDS)
            deliver(reader, block, marker, recall(reader, block, marker));
        else
            deliver_long(reader, block, marker);
        if (++reader->markers % MARKERS_A_CHECK == 0 || !*reader->may_ask_seldom)
            reader->stopped = !reader->may_continue(reader->context);
    }
    block->last = marker->time;
    block->position += marker->size;
}

uint64_t block_next(struct block_reader *reader, struct block *block)
{
    struct marker marker;

    if (!block->thread || block->held || !peek(reader, block, block->end, &marker) ||
        marker.time > reader->until)
        return NO_MARKER;
    return marker.time;
}

static bool is_own_affair(uint64_t head)
{
    uint8_t kind = (uint8_t)head;

    return kind < TRACEBPF_ASYNC_BEGIN_ || kind == TRACEBPF_INSTANT_ || kind == TRACEBPF_LOG_;
}

void block_take(struct block_reader *reader, struct block *block, uint64_t time, uint64_t others)
{
    struct marker marker;

    if (!block->thread || block->held)
        return;
    while (peek(reader, block, block->end, &marker) && marker.time < time &&
           marker.time <= reader->until && (marker.time <= others || is_own_affair(marker.head)))
        take(reader, block, &marker);
}

/* Counts the markers before `end`, whatever fences lie between them. */
static uint64_t pass_over(struct block_reader *reader, struct block *block, uint32_t end)
{
    uint64_t count = 0;
    struct marker marker;

    block->expects_fence = false;
    while (block->position < end && !block->damaged) {
        if (!peek_head(reader, block, end, &marker)) {
            block->position++;
            continue;
        }
        count += convert(&block->owner->conversion, word_at(block, block->position + 1)) <=
                 reader->until;
        block->position += marker.size;
    }
    return count;
}

/* Returns whether it got to the end of the lease, or to `end`, before the trace was over. */
static bool take_up_to(struct block_reader *reader, struct block *block, uint32_t end,
                       uint64_t time)
{
    struct marker marker;

    while (block->thread && peek(reader, block, end, &marker)) {
        marker.time = marker.time < time ? marker.time : time;
        if (marker.time > reader->until)
            return false;
        take(reader, block, &marker);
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
