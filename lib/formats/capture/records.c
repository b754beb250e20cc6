#include "lib/formats/capture/records.h"

#define MAX_NUMBER_BYTES 10

void records_start(struct records *records, const char *payload, size_t size)
{
    records->payload = records->cursor = payload;
    records->limit = payload + size;
    records->failed = false;
    records->time = records->thread = records->slot_count = 0;
}

static uint64_t take_long_number(struct records *records)
{
    uint64_t number = 0;

    for (int i = 0; i < MAX_NUMBER_BYTES && records->cursor < records->limit; i++) {
        uint64_t byte = (unsigned char)*records->cursor++;

        number |= (byte & 0x7f) << 7 * i;
        if (byte < 0x80)
            return number;
    }
    records->failed = true;
    return 0;
}

/* Most take one byte or two, in no order that a branch could predict. */
static inline uint64_t take_number(struct records *records)
{
    const unsigned char *bytes = (const unsigned char *)records->cursor;

    if (records->limit - records->cursor < 2 || (bytes[0] & bytes[1] & 0x80))
        return take_long_number(records);
    uint64_t more = bytes[0] >> 7;
    records->cursor += 1 + more;
    return (bytes[0] & 0x7fU) | (bytes[1] & -more) << 7;
}

static inline uint64_t take_difference(struct records *records)
{
    uint64_t number = take_number(records);

    return number >> 1 ^ -(number & 1);
}

static struct text take_string(struct records *records)
{
    uint64_t code = take_number(records);

    if (code == 0)
        return text_of(NULL);
    bool is_here = code & 1;
    uint64_t size = (code - 1) / 2;
    uint64_t offset =
        is_here ? (uint64_t)(records->cursor - records->payload) : take_number(records);
    uint64_t bound = (uint64_t)((is_here ? records->limit : records->cursor) - records->payload);

    if (size > TEXT_MAX_BYTES || offset > bound || size > bound - offset ||
        memchr(records->payload + offset, 0, size)) {
        records->failed = true;
        return text_of(NULL);
    }
    records->cursor += is_here ? size : 0;
    return (struct text){records->payload + offset, size};
}

#define SET_KIND(ours, number) \
    case number:               \
        event->kind = ours;    \
        break;
#define SET_TYPE(ours, number) \
    case number:               \
        event->type = ours;    \
        break;

static bool set_kind_and_type(struct event *event, uint64_t kind, uint64_t type)
{
    switch (kind) {
        CAPTURE_KINDS(SET_KIND)
    default:
        return false;
    }
    switch (type) {
        CAPTURE_TYPES(SET_TYPE)
    default:
        return false;
    }
    return true;
}

static bool is_in_range(const struct record_slot *slot)
{
    const uint64_t *numbers = slot->numbers;
    const struct event *event = &slot->event;
    uint64_t ids =
        numbers[FIELD_ORIGIN] | numbers[FIELD_PROCESS] | numbers[FIELD_PID] | numbers[FIELD_TID];

    return ids <= UINT32_MAX && numbers[FIELD_MODULE] < MAX_MODULES &&
           numbers[FIELD_CUT] <= UINT8_MAX && numbers[FIELD_UNTIL] <= INT64_MAX &&
           event->group.size <= NAME_MAX_BYTES &&
           (event->name.size <= NAME_MAX_BYTES || event->kind == EVENT_BLIND) &&
           (event->kind != EVENT_COUNTER || event->type != VALUE_STRING);
}

/* Brings the slot's event into line with its numbers. */
static enum decoded interpret(struct record_slot *slot)
{
    const uint64_t *numbers = slot->numbers;
    struct event *event = &slot->event;

    slot->memo = NULL;
    event->memo = &slot->memo;
    if (!set_kind_and_type(event, numbers[FIELD_KIND], numbers[FIELD_TYPE]))
        return DECODED_UNKNOWN;
    event->scoped = numbers[FIELD_FLAGS] & FLAG_SCOPED;
    event->paused = numbers[FIELD_FLAGS] & FLAG_PAUSED;
    event->has_memory = numbers[FIELD_FLAGS] & FLAG_MEMORY;
    event->extra = numbers[FIELD_FLAGS] & FLAG_EXTRA;
    event->exact = numbers[FIELD_FLAGS] & FLAG_EXACT;
    event->cut = (uint8_t)numbers[FIELD_CUT];
    event->module = (uint16_t)numbers[FIELD_MODULE];
    event->origin = (uint32_t)numbers[FIELD_ORIGIN];
    event->number = numbers[FIELD_NUMBER];
    event->memory = (struct memory_use){numbers[FIELD_MAX_RSS], numbers[FIELD_MINOR_FAULTS],
                                        numbers[FIELD_MAJOR_FAULTS]};
    event->process = (uint32_t)numbers[FIELD_PROCESS];
    event->pid = (uint32_t)numbers[FIELD_PID];
    event->tid = (uint32_t)numbers[FIELD_TID];
    event->until = numbers[FIELD_UNTIL];
    event->hint = numbers[FIELD_HINT] < HINT_COUNT ? (uint8_t)numbers[FIELD_HINT] : HINT_NONE;
    if (!is_in_range(slot))
        return DECODED_INVALID;
    return numbers[FIELD_FLAGS] & FLAG_REPEAT ? DECODED_REPEAT : DECODED_EVENT;
}

static void take_changes(struct records *records, struct record_slot *slot)
{
    uint64_t mask = take_number(records);

    if (mask & 1U << FIELD_THREAD)
        records->thread += (uint32_t)take_difference(records);
    mask &= ~(uint64_t)(1U << FIELD_THREAD);
    if (!mask)
        return;
    for (; mask; mask &= mask - 1) {
        int field = __builtin_ctzll(mask);

        if (field == FIELD_NAME)
            slot->event.name = take_string(records);
        else if (field == FIELD_GROUP)
            slot->event.group = take_string(records);
        else if (field == FIELD_TEXT)
            slot->event.text = take_string(records);
        else if (field < FIELD_COUNT)
            slot->numbers[field] += take_difference(records);
        else if (field < FIELD_FIRST_LATER_STRING)
            take_number(records);
        else
            take_string(records);
    }
    slot->meaning = interpret(slot);
}

static enum decoded take_completion(struct records *records)
{
    records->end = take_number(records);
    struct text reason = take_string(records);

    if (records->failed || records->end > INT64_MAX || !reason.data ||
        reason.size > MAX_STOP_REASON)
        return DECODED_INVALID;
    memcpy(records->stop_reason, reason.data, reason.size);
    records->stop_reason[reason.size] = 0;
    return DECODED_COMPLETION;
}

/* Records that are not events state their size, so that a reader can pass over what is new. */
static enum decoded take_sized(struct records *records, uint64_t head)
{
    uint64_t size = take_number(records);

    if (records->failed || size > (uint64_t)(records->limit - records->cursor))
        return DECODED_INVALID;
    const char *next = records->cursor + size;
    enum decoded decoded = head == RECORD_COMPLETION ? take_completion(records) : DECODED_UNKNOWN;
    if (records->cursor > next)
        return DECODED_INVALID;
    records->cursor = next;
    return decoded;
}

__attribute__((noinline)) static enum decoded take_record(struct records *records,
                                                          const struct event **event)
{
    if (records->cursor == records->limit)
        return DECODED_ALL;
    uint64_t head = take_number(records);
    if (head < RECORD_FIRST_EVENT)
        return take_sized(records, head);

    uint64_t index = (head - RECORD_FIRST_EVENT) / 2;
    if (index >= records->slot_count) {
        if (index > records->slot_count || index == MAX_SLOTS)
            return DECODED_INVALID;
        struct record_slot *added = &records->slots[records->slot_count++];
        *added = (struct record_slot){0};
        added->meaning = interpret(added);
    }
    struct record_slot *slot = &records->slots[index];
    records->time += take_difference(records);
    if (head & 1)
        take_changes(records, slot);
    slot->event.time = records->time;
    slot->event.thread = records->thread;
    *event = &slot->event;
    return records->failed || records->time > INT64_MAX ? DECODED_INVALID : slot->meaning;
}

/* Reads a number of up to three bytes; a longer one clears `fits`. */
static inline uint32_t peek_number(const unsigned char **cursor, bool *fits)
{
    const unsigned char *bytes = *cursor;
    uint32_t number = bytes[0];

    if (number < 0x80) {
        *cursor += 1;
        return number;
    }
    number = (number & 0x7f) | bytes[1] << 7;
    *cursor += 2;
    if (bytes[1] < 0x80)
        return number;
    *cursor += 1;
    *fits &= bytes[2] < 0x80;
    return (number & 0x3fff) | bytes[2] << 14;
}

/* Nearly every record only repeats a slot at a later time, which takes a short cut. */
enum decoded records_next(struct records *records, const struct event **event)
{
    const unsigned char *cursor = (const unsigned char *)records->cursor;
    bool fits = true;

    if (records->limit - records->cursor < 6)
        return take_record(records, event);
    uint32_t head = peek_number(&cursor, &fits);
    uint32_t step = peek_number(&cursor, &fits);
    uint32_t index = (head - RECORD_FIRST_EVENT) / 2;
    uint64_t time = records->time + step / 2;
    if (!fits || ((head | step) & 1) || index >= records->slot_count || time > INT64_MAX)
        return take_record(records, event);

    struct record_slot *slot = &records->slots[index];
    records->cursor = (const char *)cursor;
    slot->event.time = records->time = time;
    slot->event.thread = records->thread;
    *event = &slot->event;
    return slot->meaning;
}
