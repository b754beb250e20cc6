/*
 * Our own record of every event; see docs/capture.md.
 *
 * An event is written as its differences from the last one in the same slot, and like events share
 * a slot. The open chunk grows in the output's buffer, so any flush can seal it, and limits on size
 * see it.
 */
#include "lib/formats/capture/layout.h"

#include "lib/base/table.h"
#include "lib/formats/common/writer.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MIN_CHUNK (32 * (size_t)1024)
#define INDEX_SIZE (2 * MAX_SLOTS)
#define MAX_PROBES 8
#define KNOWN_STRINGS 4096
#define RECENT_BITS 11
#define MAX_RECORD 4096
#define MAX_REPEATED_NAME 64
#define MAX_DESCRIBED 131072

/* A string in the open chunk. A size of 0 is absent, and any other is one too large. */
struct place {
    uint32_t offset, size;
};

struct slot {
    uint64_t shape; /* of its last event, if that was plain */
    uint64_t numbers[FIELD_COUNT];
    struct place name, group, text;
};

/* News of a thread or of the host, for later chunks to repeat. */
struct description {
    struct table_node node;
    struct event event;
    uint32_t told_in; /* a value of `chunks` */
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
    size_t setup;   /* bytes that went into new slots */
    uint64_t fired_before, earliest, time;
    uint32_t thread, described;
    uint32_t slot_count;
    struct {
        uint32_t chunk, hash, slot;
    } index[INDEX_SIZE];
    uint16_t recent[1 << RECENT_BITS]; /* a guess at the slot, by the event's memo */
    struct place strings[KNOWN_STRINGS];
    struct slot slots[MAX_SLOTS];
};

#define CASE_OF(ours, number) \
    case ours:                \
        return number;

/* These are switches so that the compiler notices a kind or a type without a number. */
static uint64_t kind_number(enum event_kind kind)
{
    switch (kind) {
        CAPTURE_KINDS(CASE_OF)
    }
    return 0;
}

static uint64_t type_number(enum value_type type)
{
    switch (type) {
        CAPTURE_TYPES(CASE_OF)
    }
    return 0;
}

static char *put_number(char *cursor, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *cursor++ = (char)(number | 0x80);
    *cursor++ = (char)number;
    return cursor;
}

static char *put_difference(char *cursor, uint64_t now, uint64_t before)
{
    uint64_t difference = now - before;

    return put_number(cursor, difference << 1 ^ -(difference >> 63));
}

static char *payload_of(const struct capture *capture)
{
    return capture->writer.output->data + capture->payload;
}

__attribute__((always_inline)) static inline bool holds(const struct capture *capture,
                                                        struct place place, struct text text)
{
    if (!text.data)
        return place.size == 0;
    return place.size == text.size + 1 &&
           text_equal((struct text){payload_of(capture) + place.offset, text.size}, text);
}

static char *put_string(struct capture *capture, char *cursor, struct text text,
                        struct place *place)
{
    *place = (struct place){0};
    if (!text.data)
        return put_number(cursor, 0);

    struct place *known = &capture->strings[XXH3_64bits(text.data, text.size) % KNOWN_STRINGS];
    if (holds(capture, *known, text)) {
        cursor = put_number(put_number(cursor, 2 * text.size + 2), known->offset);
    } else {
        cursor = put_number(cursor, 2 * text.size + 1);
        *known = (struct place){(uint32_t)(cursor - payload_of(capture)), (uint32_t)text.size + 1};
        text_copy(&cursor, text);
    }
    *place = *known;
    return cursor;
}

/* Any slot is correct, so a collision costs only bytes. Returns `slot_count` for a new one. */
static uint32_t choose_slot(struct capture *capture, const struct event *event)
{
    uint64_t code = (uint64_t)event->origin << 32 | (uint64_t)event->module << 8 | event->kind;

    code = XXH3_64bits_withSeed(event->name.data, event->name.size, code);
    if (event->group.size)
        code = XXH3_64bits_withSeed(event->group.data, event->group.size, code);
    for (uint32_t probe = 0;; probe++) {
        __auto_type entry = &capture->index[((code >> 32) + probe) % INDEX_SIZE];

        if (entry->chunk != capture->chunks) {
            entry->chunk = capture->chunks;
            entry->hash = (uint32_t)code;
            return entry->slot = capture->slot_count;
        }
        if (entry->hash == (uint32_t)code || probe == MAX_PROBES)
            return entry->slot;
    }
}

static void list_numbers(const struct event *event, unsigned flags, uint64_t *numbers)
{
    numbers[FIELD_THREAD] = event->thread;
    numbers[FIELD_NUMBER] = event->number;
    numbers[FIELD_MAX_RSS] = event->memory.max_rss_kb;
    numbers[FIELD_MINOR_FAULTS] = event->memory.minor_faults;
    numbers[FIELD_MAJOR_FAULTS] = event->memory.major_faults;
    numbers[FIELD_FLAGS] = flags | (event->scoped ? FLAG_SCOPED : 0) |
                           (event->paused ? FLAG_PAUSED : 0) |
                           (event->has_memory ? FLAG_MEMORY : 0) | (event->extra ? FLAG_EXTRA : 0) |
                           (event->exact ? FLAG_EXACT : 0);
    numbers[FIELD_KIND] = kind_number(event->kind);
    numbers[FIELD_ORIGIN] = event->origin;
    numbers[FIELD_MODULE] = event->module;
    numbers[FIELD_TYPE] = type_number(event->type);
    numbers[FIELD_CUT] = event->cut;
    numbers[FIELD_PROCESS] = event->process;
    numbers[FIELD_PID] = event->pid;
    numbers[FIELD_TID] = event->tid;
    numbers[FIELD_UNTIL] = event->until;
    numbers[FIELD_HINT] = event->hint;
}

static char *put_event(struct capture *capture, char *cursor, uint32_t index,
                       const struct event *event, unsigned flags)
{
    struct slot *slot = &capture->slots[index];
    uint64_t numbers[FIELD_COUNT] = {0};
    uint32_t mask = !holds(capture, slot->name, event->name) << FIELD_NAME |
                    !holds(capture, slot->group, event->group) << FIELD_GROUP |
                    !holds(capture, slot->text, event->text) << FIELD_TEXT;

    list_numbers(event, flags, numbers);
    slot->numbers[FIELD_THREAD] = capture->thread;
    for (int field = 0; field < FIELD_COUNT; field++)
        mask |= (uint32_t)(numbers[field] != slot->numbers[field]) << field;

    cursor = put_number(cursor, RECORD_FIRST_EVENT + 2 * index + (mask != 0));
    cursor = put_difference(cursor, event->time, capture->time);
    if (mask)
        cursor = put_number(cursor, mask);
    for (; mask; mask &= mask - 1) {
        int field = __builtin_ctz(mask);

        if (field == FIELD_NAME)
            cursor = put_string(capture, cursor, event->name, &slot->name);
        else if (field == FIELD_GROUP)
            cursor = put_string(capture, cursor, event->group, &slot->group);
        else if (field == FIELD_TEXT)
            cursor = put_string(capture, cursor, event->text, &slot->text);
        else
            cursor = put_difference(cursor, numbers[field], slot->numbers[field]);
        slot->numbers[field] = numbers[field];
    }
    capture->time = event->time;
    capture->thread = event->thread;
    return cursor;
}

/* Whether it is a marker with no more than a name, a number and what shape_of() covers. */
static bool is_plain(const struct event *event)
{
    return !((uintptr_t)event->group.data | (uintptr_t)event->text.data | event->has_memory |
             event->hint | event->cut | event->process | event->pid | event->tid | event->until);
}

static uint64_t shape_of(const struct event *event)
{
    return (uint64_t)event->origin << 32 | (uint32_t)event->module << 16 | event->kind << 8 |
           event->type << 3 | event->scoped << 2 | event->paused << 1 | 1;
}

static uint16_t *recent_slot(struct capture *capture, const struct event *event)
{
    return &capture->recent[(uintptr_t)event->memo * UINT64_C(0x9e3779b97f4a7c15) >>
                            (64 - RECENT_BITS)];
}

static void write_event(struct capture *capture, const struct event *event, unsigned flags)
{
    struct output *output = capture->writer.output;
    char *record = output_reserve(output, MAX_RECORD);

    if (!record || output->error)
        return;
    uint32_t index = choose_slot(capture, event);
    bool is_new = index == capture->slot_count;
    if (is_new)
        capture->slots[capture->slot_count++] = (struct slot){0};
    size_t size = (size_t)(put_event(capture, record, index, event, flags) - record);
    output->used += size;
    capture->setup += is_new ? size : 0;
    capture->slots[index].shape = is_plain(event) && !flags ? shape_of(event) : 0;
    *recent_slot(capture, event) = (uint16_t)index;
}

/* A short cut for the commonest record: a marker like the last in its slot, but for the time. */
static bool write_alike(struct capture *capture, const struct event *event)
{
    struct output *output = capture->writer.output;
    uint32_t index = *recent_slot(capture, event);
    const struct slot *slot = &capture->slots[index];

    if (index >= capture->slot_count || event->thread != capture->thread || !is_plain(event) ||
        slot->shape != shape_of(event) || slot->numbers[FIELD_NUMBER] != event->number ||
        !holds(capture, slot->name, event->name) || output->capacity - output->used <= MAX_RECORD)
        return false;
    char *cursor = put_number(output->data + output->used, RECORD_FIRST_EVENT + 2 * index);
    output->used = (size_t)(put_difference(cursor, event->time, capture->time) - output->data);
    capture->time = event->time;
    return true;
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
    capture->setup = capture->earliest = capture->time = 0;
    capture->thread = capture->described = capture->slot_count = 0;
    memset(capture->strings, 0, sizeof capture->strings);
    if (capture->host.told_in)
        write_event(capture, &capture->host.event, FLAG_REPEAT);
}

/* Small chunks lose less to damage; with many names, larger ones repeat less. */
static bool is_full(const struct capture *capture)
{
    size_t size = capture->writer.output->used - capture->payload;

    return size >= OUTPUT_BATCH || capture->slot_count + 2 > MAX_SLOTS ||
           (size >= MIN_CHUNK && size >= 4 * capture->setup);
}

static struct text keep_string(char **cursor, struct text text)
{
    text.size = text.size < MAX_REPEATED_NAME ? text.size : MAX_REPEATED_NAME;
    return text_copy(cursor, text);
}

static void remember(struct capture *capture, struct description *description,
                     const struct event *event)
{
    char *cursor = description->strings;

    description->event = *event;
    description->event.name = keep_string(&cursor, event->name);
    description->event.group = keep_string(&cursor, event->group);
    description->event.text = keep_string(&cursor, event->text);
    description->told_in = capture->chunks;
}

static struct description *find_thread(struct capture *capture, uint32_t thread)
{
    return table_find(&capture->threads, &thread, sizeof thread);
}

static void remember_thread(struct capture *capture, const struct event *event)
{
    struct description *known = find_thread(capture, event->thread);

    if (known) {
        remember(capture, known, event);
        return;
    }
    known = table_count(&capture->threads) < MAX_DESCRIBED ? malloc(sizeof *known) : NULL;
    if (!known)
        return;
    remember(capture, known, event);
    if (!table_add(&capture->threads, known, &known->event.thread, sizeof known->event.thread))
        free(known);
}

static void repeat_thread(struct capture *capture, uint32_t thread)
{
    struct description *known = find_thread(capture, thread);

    if (known && known->told_in != capture->chunks) {
        write_event(capture, &known->event, FLAG_REPEAT);
        known->told_in = capture->chunks;
    }
    capture->described = thread;
}

__attribute__((noinline)) static void write_any(struct capture *capture, const struct event *event)
{
    if (!capture->is_open)
        open_chunk(capture);
    if (event->kind == EVENT_THREAD)
        remember_thread(capture, event);
    else if (event->kind == EVENT_HOST)
        remember(capture, &capture->host, event);
    else if (event->thread != capture->described)
        repeat_thread(capture, event->thread);
    write_event(capture, event, 0);
}

static void on_event(void *state, const struct event *event)
{
    struct capture *capture = state;

    if (!event->memo || !capture->is_open || event->kind >= EVENT_THREAD ||
        event->thread != capture->described || !write_alike(capture, event))
        write_any(capture, event);
    capture->fired += markers_in(event);
    if (event->kind < EVENT_THREAD && (!capture->earliest || event->time < capture->earliest))
        capture->earliest = event->time;
    if (is_full(capture))
        output_flush(capture->writer.output);
}

static void on_thread_end(void *state, uint32_t thread)
{
    struct capture *capture = state;
    struct description *known = find_thread(capture, thread);

    if (known)
        table_remove(&capture->threads, known);
    free(known);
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
    const char *reason = report->stop_reason ? report->stop_reason : "";
    char record[MAX_STOP_REASON + 16] = {RECORD_COMPLETION};
    char *cursor = put_number(record + 2, report->totals->end);
    size_t size = strnlen(reason, MAX_STOP_REASON);

    cursor = put_number(cursor, 2 * size + 1);
    text_copy(&cursor, (struct text){reason, size});
    record[1] = (char)(cursor - record - 2);
    seal_chunk(capture);
    open_chunk(capture);
    output_write(output, record, (size_t)(cursor - record));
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
    .ops = {.start = on_start, .event = on_event, .thread_end = on_thread_end, .finish = on_finish},
    .release = release,
};
