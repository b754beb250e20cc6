#include "lib/base/units.h"
#include "lib/base/varint.h"
#include "lib/stream/codec.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_PROBES 8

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

__attribute__((always_inline)) static inline bool holds(const char *payload,
                                                        struct string_place place, struct text text)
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

    used->mask = used->fields.numbers[FIELD_PLACE] = 0;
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
    uint64_t code = fields->numbers[FIELD_PLACE] << 32 | fields->numbers[FIELD_MODULE] << 8 |
                    fields->numbers[FIELD_KIND];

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
    static const unsigned string_fields[] = {FIELD_TEXT, FIELD_NAME, FIELD_GROUP};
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

__attribute__((noinline)) static char *encode_changes(struct encoder *encoder, const char *payload,
                                                      char *record, const struct event *event,
                                                      bool is_repeat)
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

/* An event with the token of the last one in its slot needs no comparing, only its time. */
char *encode_event(struct encoder *encoder, const char *payload, char *cursor,
                   const struct event *event, bool is_repeat)
{
    uint32_t index = encoder->slot_by_token[event->token % COUNT_OF(encoder->slot_by_token)];

    if (!event->token || is_repeat || index >= encoder->slot_count ||
        encoder->slots[index].token != event->token || event->thread != encoder->thread)
        return encode_changes(encoder, payload, cursor, event, is_repeat);
    cursor = varint_put(cursor, RECORD_FIRST_EVENT + 2 * index);
    cursor = varint_put(cursor, zigzag(event->time - encoder->time));
    encoder->time = event->time;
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
