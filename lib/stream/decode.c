#include "lib/base/varint.h"
#include "lib/stream/codec.h"

#define FIRST_LATER_STRING 48 /* fields that are yet to be defined are numbers below this */

void decoder_start(struct decoder *decoder, const char *payload, size_t size)
{
    decoder->payload = decoder->cursor = payload;
    decoder->limit = payload + size;
    decoder->has_failed = false;
    decoder->time = decoder->thread = decoder->slot_count = 0;
}

static uint64_t take_number(struct decoder *decoder)
{
    uint64_t number;

    decoder->has_failed |= !varint_take(&decoder->cursor, decoder->limit, &number);
    return number;
}

static struct text take_string(struct decoder *decoder)
{
    uint64_t code = take_number(decoder);

    if (code == 0)
        return text_of(NULL);
    bool is_here = code & 1;
    uint64_t size = (code - 1) / 2;
    uint64_t offset =
        is_here ? (uint64_t)(decoder->cursor - decoder->payload) : take_number(decoder);
    uint64_t bound = (uint64_t)((is_here ? decoder->limit : decoder->cursor) - decoder->payload);
    if (size > MAX_STACK_BYTES || offset > bound || size > bound - offset ||
        memchr(decoder->payload + offset, 0, size)) {
        decoder->has_failed = true;
        return text_of(NULL);
    }
    decoder->cursor += is_here ? size : 0;
    return (struct text){decoder->payload + offset, size};
}

static enum decoded fill_member(struct event *event, const struct member *member,
                                const struct event_fields *fields)
{
    if (member->type == MEMBER_STRING) {
        struct text string = fields->strings[string_index(member->field)];

        *member_string(event, member) = string;
        return string.size <= member->limit ? DECODED_EVENT : DECODED_INVALID;
    }
    uint64_t number = fields->numbers[member->field];
    uint64_t limit = member->limit                 ? member->limit
                     : member->type == MEMBER_TIME ? INT64_MAX
                                                   : UINT64_MAX >> (64 - 8 * member->size);
    if (number > limit)
        return member->field == FIELD_TYPE && number > VALUE_STRING ? DECODED_UNKNOWN
                                                                    : DECODED_INVALID;
    member_set(event, member, number);
    return DECODED_EVENT;
}

/* The scheduler's measurements come only from its events, which keeps their sum right. */
static void fill_readings(struct decoder_slot *slot, const uint64_t *numbers)
{
    slot->readings.known =
        numbers[FIELD_READINGS] & ((1U << MEASUREMENT_COUNT) - 1) & ~SCHED_MEASUREMENTS;
    if (!slot->readings.known)
        return;
    memcpy(slot->readings.values, numbers + FIELD_READINGS + 1, sizeof slot->readings.values);
    slot->event.edge.readings = &slot->readings;
}

/* Makes the slot's event from the fields. */
static enum decoded interpret(struct decoder *decoder, struct decoder_slot *slot,
                              const struct event_fields *fields)
{
    const uint64_t *numbers = fields->numbers;
    const struct member *member = schema_members(numbers[FIELD_KIND]);
    struct event *event = &slot->event;

    if (!member)
        return DECODED_UNKNOWN;
    if (numbers[FIELD_MODULE] >= MAX_MODULES || numbers[FIELD_SHORTENED] > UINT8_MAX)
        return DECODED_INVALID;
    *event = (struct event){.module = (uint16_t)numbers[FIELD_MODULE],
                            .kind = (uint8_t)numbers[FIELD_KIND],
                            .shortened = (uint8_t)numbers[FIELD_SHORTENED],
                            .is_paused = numbers[FIELD_FLAGS] & FLAG_PAUSED,
                            .is_derived = numbers[FIELD_FLAGS] & FLAG_DERIVED,
                            .is_usdt = numbers[FIELD_FLAGS] & FLAG_USDT,
                            .is_replayed = numbers[FIELD_FLAGS] & FLAG_REPLAYED};
    for (; member->type; member++) {
        enum decoded decoded = fill_member(event, member, fields);

        if (decoded != DECODED_EVENT)
            return decoded;
    }
    bool is_edge = event_is_begin(event) || event_is_end(event);
    if (is_edge)
        fill_readings(slot, numbers);
    if (numbers[FIELD_FLAGS] & FLAG_REPEAT)
        return DECODED_REPEAT;
    if (event->is_derived || event_readings(event) ||
        !(is_edge || event->kind == EVENT_ARGUMENT || event->kind == EVENT_INSTANT))
        return DECODED_EVENT;
    event->token = event_new_token(&decoder->last_token);
    return DECODED_SIMPLE;
}

static void refresh(struct decoder *decoder, struct decoder_slot *slot)
{
    if (!decoder->upgrade) {
        slot->meaning = interpret(decoder, slot, &slot->fields);
        return;
    }
    /* A copy, since the next record's differences apply to the fields as they were written. */
    struct event_fields fields = slot->fields;
    slot->meaning = decoder->upgrade(&fields) ? interpret(decoder, slot, &fields) : DECODED_UNKNOWN;
}

/* Returns whether any field of the slot's own has changed. */
static bool take_changes(struct decoder *decoder, struct event_fields *fields)
{
    uint64_t mask = take_number(decoder);

    if (mask & 1U << FIELD_THREAD)
        decoder->thread += (uint32_t)unzigzag(take_number(decoder));
    mask &= ~(uint64_t)(1U << FIELD_THREAD);
    for (uint64_t rest = mask; rest; rest &= rest - 1) {
        unsigned field = (unsigned)__builtin_ctzll(rest);

        if (field == FIELD_NAME || field == FIELD_GROUP || field == FIELD_TEXT)
            fields->strings[string_index(field)] = take_string(decoder);
        else if (field < FIELD_COUNT)
            fields->numbers[field] += unzigzag(take_number(decoder));
        else if (field < FIRST_LATER_STRING)
            take_number(decoder);
        else
            take_string(decoder);
    }
    return mask != 0;
}

static enum decoded take_completion(struct decoder *decoder)
{
    decoder->end = take_number(decoder);

    struct text reason = take_string(decoder);
    if (decoder->has_failed || decoder->end > INT64_MAX || !reason.data ||
        reason.size > MAX_STOP_REASON)
        return DECODED_INVALID;
    memcpy(decoder->stop_reason, reason.data, reason.size);
    decoder->stop_reason[reason.size] = 0;
    return DECODED_COMPLETION;
}

/* Records that are not events state their size, so that a reader can pass over what is new. */
static enum decoded take_sized(struct decoder *decoder, uint64_t head)
{
    uint64_t size = take_number(decoder);

    if (decoder->has_failed || size > (uint64_t)(decoder->limit - decoder->cursor))
        return DECODED_INVALID;
    const char *next = decoder->cursor + size;
    enum decoded decoded = head == RECORD_COMPLETION ? take_completion(decoder) : DECODED_UNKNOWN;
    if (decoder->cursor > next)
        return DECODED_INVALID;
    decoder->cursor = next;
    return decoded;
}

__attribute__((noinline)) static enum decoded take_record(struct decoder *decoder,
                                                          const struct decoder_slot **found)
{
    if (decoder->cursor == decoder->limit)
        return DECODED_ALL;
    uint64_t head = take_number(decoder);
    if (decoder->has_failed || head < RECORD_FIRST_EVENT)
        return take_sized(decoder, head);
    uint64_t index = (head - RECORD_FIRST_EVENT) / 2;
    if (index > decoder->slot_count || index == MAX_SLOTS)
        return DECODED_INVALID;

    struct decoder_slot *slot = &decoder->slots[index];
    bool is_new = index == decoder->slot_count;
    if (is_new)
        decoder->slots[decoder->slot_count++].fields = (struct event_fields){0};
    decoder->time += unzigzag(take_number(decoder));
    if ((head & 1 && take_changes(decoder, &slot->fields)) || is_new)
        refresh(decoder, slot);
    *found = slot;
    return decoder->has_failed || decoder->time > INT64_MAX ? DECODED_INVALID : slot->meaning;
}

/* Nearly every record only repeats a slot at a later time, which takes this fast path. */
enum decoded decoder_next(struct decoder *decoder, const struct decoder_slot **slot)
{
    const char *cursor = decoder->cursor;
    uint64_t head, step;

    if (decoder->limit - cursor < 6 || !varint_take(&cursor, cursor + 3, &head) ||
        !varint_take(&cursor, cursor + 3, &step))
        return take_record(decoder, slot);
    uint64_t index = (head - RECORD_FIRST_EVENT) / 2;
    uint64_t time = decoder->time + step / 2;
    if (((head | step) & 1) || index >= decoder->slot_count || time > INT64_MAX)
        return take_record(decoder, slot);
    decoder->cursor = cursor;
    decoder->time = time;
    *slot = &decoder->slots[index];
    return (*slot)->meaning;
}
