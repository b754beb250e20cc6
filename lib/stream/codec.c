#include "lib/stream/codec.h"

#include "lib/base/units.h"
#include "lib/base/varint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_PROBES 8
#define FIRST_LATER_STRING 48 /* fields that are yet to be defined are numbers below this */

_Static_assert(FIELD_COUNT <= 48, "the fields from 48 on are reserved for strings");

/* The fields that one event uses. The others keep whatever its slot has. */
struct used_fields {
    uint64_t mask; /* of the numbers */
    struct event_fields fields;
};

void encoder_start(struct encoder *encoder)
{
    encoder->generation++;
    encoder->time = encoder->setup_bytes = 0;
    encoder->thread = encoder->slot_count = 0;
    memset(encoder->strings, 0, sizeof encoder->strings);
}

ALWAYS_INLINE bool holds(const char *payload, struct string_place place, struct text text)
{
    if (!text.data)
        return place.size == 0;
    return place.size == text.size + 1 &&
           text_equal((struct text){payload + place.offset, text.size}, text);
}

/* A string that the payload has already is written as a reference to that. */
static char *put_string(struct encoder *encoder, const char *payload, char *cursor,
                        struct text text, struct string_place *place)
{
    *place = (struct string_place){0};
    if (!text.data)
        return varint_put(cursor, 0);
    struct string_place *known =
        &encoder->strings[XXH3_64bits(text.data, text.size) % COUNT_OF(encoder->strings)];
    if (holds(payload, *known, text)) {
        cursor = varint_put(varint_put(cursor, 2 * text.size + 2), known->offset);
    } else {
        cursor = varint_put(cursor, 2 * text.size + 1);
        *known = (struct string_place){(uint32_t)(cursor - payload), (uint32_t)text.size + 1};
        text_copy(&cursor, text);
    }
    *place = *known;
    return cursor;
}

static void set_number(struct used_fields *used, unsigned field, uint64_t number)
{
    used->fields.numbers[field] = number;
    used->mask |= UINT64_C(1) << field;
}

static void list_fields(const struct event *event, bool is_repeat, struct used_fields *used)
{
    const struct measurements *readings = event_readings(event);

    used->mask = used->fields.numbers[FIELD_PLACE] = used->fields.numbers[FIELD_SITE] = 0;
    memset(used->fields.strings, 0, sizeof used->fields.strings);
    set_number(used, FIELD_THREAD, event->thread);
    set_number(used, FIELD_KIND, event->kind);
    set_number(used, FIELD_MODULE, event->module);
    set_number(used, FIELD_SHORTENED, event->shortened);
    set_number(used, FIELD_READINGS, measurements_known(readings));
    set_number(used, FIELD_FLAGS,
               event->is_paused * FLAG_PAUSED | is_repeat * FLAG_REPEAT |
                   event->is_derived * FLAG_DERIVED | event->is_usdt * FLAG_USDT |
                   event->is_replayed * FLAG_REPLAYED);
    for (const struct member *member = schema_members(event->kind); member->type; member++) {
        if (member->type == MEMBER_STRING)
            used->fields.strings[string_index(member->field)] = *member_string(event, member);
        else
            set_number(used, member->field, member_get(event, member));
    }
    if (readings) {
        EACH_MEASUREMENT (readings->known, which)
            set_number(used, FIELD_READINGS + 1 + which, readings->values[which]);
    }
}

/* Any slot is correct, so a collision costs only bytes. Returns `slot_count` for a new one. */
static uint32_t choose_slot(struct encoder *encoder, const struct event_fields *fields)
{
    struct text name = fields->strings[string_index(FIELD_NAME)];
    struct text group = fields->strings[string_index(FIELD_GROUP)];
    uint64_t kind = fields->numbers[FIELD_KIND];
    uint64_t site = kind < EVENT_THREAD ? fields->numbers[FIELD_SITE] : 0;
    uint64_t code =
        (fields->numbers[FIELD_PLACE] + site) << 32 | fields->numbers[FIELD_MODULE] << 8 | kind;

    code = XXH3_64bits_withSeed(name.size ? name.data : "", name.size, code);
    if (group.size)
        code = XXH3_64bits_withSeed(group.data, group.size, code);
    for (uint32_t probe = 0;; probe++) {
        __auto_type entry = &encoder->index[((code >> 32) + probe) % COUNT_OF(encoder->index)];

        if (entry->generation != encoder->generation) {
            entry->generation = encoder->generation;
            entry->hash = (uint32_t)code;
            return entry->slot = encoder->slot_count < MAX_SLOTS ? encoder->slot_count
                                                                 : (uint32_t)code % MAX_SLOTS;
        }
        if (entry->hash == (uint32_t)code || probe == MAX_PROBES)
            return entry->slot;
    }
}

static uint64_t find_changed(const struct encoder_slot *slot, const char *payload,
                             const struct used_fields *used)
{
    static const unsigned string_fields[] = {FIELD_TEXT, FIELD_NAME, FIELD_GROUP, FIELD_LOCATION};
    uint64_t changed = 0;

    for (uint64_t rest = used->mask; rest; rest &= rest - 1) {
        int field = __builtin_ctzll(rest);

        changed |= (uint64_t)(used->fields.numbers[field] != slot->numbers[field]) << field;
    }
    for (size_t i = 0; i < COUNT_OF(string_fields); i++)
        changed |= (uint64_t)!holds(payload, slot->strings[i], used->fields.strings[i])
                   << string_fields[i];
    return changed;
}

NOINLINE static char *encode_changes(struct encoder *encoder, const char *payload, char *record,
                                     const struct event *event, bool is_repeat)
{
    struct used_fields used;

    list_fields(event, is_repeat, &used);

    uint32_t index = choose_slot(encoder, &used.fields);
    struct encoder_slot *slot = &encoder->slots[index];
    bool is_new = index == encoder->slot_count;
    if (is_new)
        encoder->slots[encoder->slot_count++] = (struct encoder_slot){0};
    slot->numbers[FIELD_THREAD] = encoder->thread;
    slot->token = is_repeat ? 0 : event->token;
    encoder->slot_by_token[event->token % COUNT_OF(encoder->slot_by_token)] = (uint16_t)index;

    uint64_t mask = find_changed(slot, payload, &used);
    char *cursor = varint_put(record, RECORD_FIRST_EVENT + 2 * index + (mask != 0));
    cursor = varint_put(cursor, zigzag(event->time - encoder->time));
    if (mask)
        cursor = varint_put(cursor, mask);
    for (; mask; mask &= mask - 1) {
        unsigned field = (unsigned)__builtin_ctzll(mask);

        if (used.mask >> field & 1) {
            cursor = varint_put(cursor, zigzag(used.fields.numbers[field] - slot->numbers[field]));
            slot->numbers[field] = used.fields.numbers[field];
        } else {
            cursor = put_string(encoder, payload, cursor, used.fields.strings[string_index(field)],
                                &slot->strings[string_index(field)]);
        }
    }
    encoder->time = event->time;
    encoder->thread = event->thread;
    encoder->setup_bytes += is_new ? (size_t)(cursor - record) : 0;
    return cursor;
}

/*
 * An event with the token of the last one in its slot needs no comparing, but for its thread and
 * frame. Returns NULL for any other.
 */
ALWAYS_INLINE char *encode_alike(struct encoder *encoder, char *cursor, const struct repeat *repeat,
                                 uint32_t thread)
{
    uint32_t token = repeat->like->token;
    uint32_t index = encoder->slot_by_token[token % COUNT_OF(encoder->slot_by_token)];
    struct encoder_slot *slot = &encoder->slots[index];

    if (index >= encoder->slot_count || slot->token != token)
        return NULL;

    uint64_t step = zigzag(repeat->time - encoder->time);
    uint64_t frame = repeat->frame - slot->numbers[FIELD_FRAME];
    uint64_t threads = (uint64_t)thread - encoder->thread;
    encoder->time = repeat->time;
    if (!(frame | threads))
        return varint_put(varint_put(cursor, RECORD_FIRST_EVENT + 2 * index), step);
    cursor = varint_put(varint_put(cursor, RECORD_FIRST_EVENT + 2 * index + 1), step);
    *cursor++ = (char)(!!threads << FIELD_THREAD | !!frame << FIELD_FRAME);
    cursor = threads ? varint_put(cursor, zigzag(threads)) : cursor;
    encoder->thread = thread;
    slot->numbers[FIELD_FRAME] = repeat->frame;
    return frame ? varint_put(cursor, zigzag(frame)) : cursor;
}

char *encode_event(struct encoder *encoder, const char *payload, char *cursor,
                   const struct event *event, bool is_repeat)
{
    char *end =
        event->token && !is_repeat && event_is_marker(event)
            ? encode_alike(encoder, cursor,
                           &(struct repeat){event, event->time, event->place.frame}, event->thread)
            : NULL;

    return end ? end : encode_changes(encoder, payload, cursor, event, is_repeat);
}

char *encode_run(struct encoder *encoder, const char *payload, char *cursor,
                 const struct repeat *repeats, size_t count, uint32_t thread)
{
    for (const struct repeat *repeat = repeats; repeat < repeats + count; repeat++) {
        char *end = encode_alike(encoder, cursor, repeat, thread);

        cursor = end ? end
                     : encode_changes(encoder, payload, cursor,
                                      (struct event[]){event_of_repeat(repeat, thread)}, false);
    }
    return cursor;
}

char *encode_completion(char *cursor, uint64_t end, const char *stop_reason)
{
    size_t size = strnlen(stop_reason, MAX_STOP_REASON);
    char *rest = varint_put(varint_put(cursor + 2, end), 2 * size + 1);

    text_copy(&rest, (struct text){stop_reason, size});
    cursor[0] = RECORD_COMPLETION;
    cursor[1] = (char)(rest - cursor - 2); /* below 128, so one byte holds it */
    return rest;
}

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

static void take_changes(struct decoder *decoder, struct event_fields *fields, uint64_t mask)
{
    if (mask & 1U << FIELD_THREAD)
        decoder->thread += (uint32_t)unzigzag(take_number(decoder));
    mask &= ~(uint64_t)(1U << FIELD_THREAD);
    for (uint64_t rest = mask; rest; rest &= rest - 1) {
        unsigned field = (unsigned)__builtin_ctzll(rest);

        if (field == FIELD_NAME || field == FIELD_GROUP || field == FIELD_TEXT ||
            field == FIELD_LOCATION)
            fields->strings[string_index(field)] = take_string(decoder);
        else if (field < FIELD_COUNT)
            fields->numbers[field] += unzigzag(take_number(decoder));
        else if (field < FIRST_LATER_STRING)
            take_number(decoder);
        else
            take_string(decoder);
    }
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

NOINLINE static enum decoded take_record(struct decoder *decoder, struct decoder_slot **found)
{
    const char *record = decoder->cursor;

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
    uint64_t step = take_number(decoder);
    uint64_t mask = head & 1 ? take_number(decoder) : 0;
    /* A token outlasts a change of frame. In version 1, and in metadata, that field is something
     * else. */
    bool is_alike = !is_new && slot->meaning == DECODED_SIMPLE && !decoder->upgrade &&
                    event_is_marker(&slot->event) &&
                    !(mask & ~(uint64_t)(1U << FIELD_THREAD | 1U << FIELD_FRAME));
    bool changes = is_new || (!is_alike && mask & ~(uint64_t)(1U << FIELD_THREAD));
    if (changes && !is_new && decoder->loan && slot->lent_in == decoder->loan) {
        decoder->cursor = record;
        return DECODED_NOTHING_YET;
    }
    if (is_new)
        decoder->slots[decoder->slot_count++].fields = (struct event_fields){0};
    decoder->time += unzigzag(step);
    take_changes(decoder, &slot->fields, mask);
    if (changes)
        refresh(decoder, slot);
    else if (is_alike)
        slot->event.place.frame = slot->fields.numbers[FIELD_FRAME];
    *found = slot;
    return decoder->has_failed || decoder->time > INT64_MAX ? DECODED_INVALID : slot->meaning;
}

/* Nearly every record only repeats a slot at a later time, which takes this fast path. */
enum decoded decoder_next(struct decoder *decoder, struct decoder_slot **slot)
{
    const char *cursor = decoder->cursor;
    uint64_t head, step;

    if (decoder->limit - cursor < 6 || !varint_take_short(&cursor, &head) ||
        !varint_take_short(&cursor, &step))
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
