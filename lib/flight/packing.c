#include "lib/flight/packing.h"

#define WORD sizeof(uint64_t)
#define WORDS (sizeof(struct event) / WORD)
#define STRINGS 3
#define MAX_NUMBER 10

/* A change mask has a bit for each string, and then one for each word. */
_Static_assert(STRINGS + WORDS <= 64 &&
                   (WORDS + 6) * MAX_NUMBER + STRINGS * TEXT_MAX_BYTES <= MAX_PACKED,
               "struct event has outgrown its packing");

static bool lies_in(size_t word, size_t offset, size_t size)
{
    return word * WORD - offset < size;
}

#define LIES_IN(word, field) \
    lies_in(word, offsetof(struct event, field), sizeof((struct event *)0)->field)

static bool is_plain(size_t word)
{
    return !LIES_IN(word, time) && !LIES_IN(word, name) && !LIES_IN(word, group) &&
           !LIES_IN(word, text) && !LIES_IN(word, memo);
}

static uint64_t word_of(const struct event *event, size_t word)
{
    uint64_t value;

    memcpy(&value, (const char *)event + word * WORD, WORD);
    return value;
}

static void set_word(struct event *event, size_t word, uint64_t value)
{
    memcpy((char *)event + word * WORD, &value, WORD);
}

static uint64_t changed_words(const struct event *event, const struct event *before)
{
    uint64_t any = 0;
    uint64_t mask = 0;

    /* Most events differ in none, which this finds without a branch for each. */
#pragma GCC unroll 64
    for (size_t word = 0; word < WORDS; word++)
        any |= is_plain(word) ? word_of(event, word) ^ word_of(before, word) : 0;
    if (!any)
        return 0;
#pragma GCC unroll 64
    for (size_t word = 0; word < WORDS; word++)
        mask |= (uint64_t)(is_plain(word) && word_of(event, word) != word_of(before, word)) << word;
    return mask;
}

static char *put(char *cursor, uint64_t number)
{
    while (number > 0x7f) {
        *cursor++ = (char)(number | 0x80);
        number >>= 7;
    }
    *cursor = (char)number;
    return cursor + 1;
}

static uint64_t take(const char **cursor)
{
    uint64_t number = 0;

    for (unsigned shift = 0;; shift += 7) {
        uint64_t byte = (unsigned char)*(*cursor)++;

        number |= (byte & 0x7f) << shift;
        if (byte <= 0x7f)
            return number;
    }
}

static bool differs(struct text a, struct text b)
{
    return a.data && b.data ? !text_equal(a, b) : a.data != b.data;
}

static char *put_text(char *cursor, struct text text, struct text *copy)
{
    text.size = text.size < TEXT_MAX_BYTES ? text.size : TEXT_MAX_BYTES;
    cursor = put(cursor, text.data ? text.size + 1 : 0);
    *copy = text_copy(&cursor, text);
    return cursor;
}

static struct text take_text(const char **cursor)
{
    size_t code = take(cursor);
    struct text text = {code ? *cursor : NULL, code ? code - 1 : 0};

    *cursor += text.size;
    return text;
}

/* Any slot is correct, so a collision costs only bytes. */
static uint8_t slot_of(const struct event *event)
{
    struct text name = event->name;
    uint64_t code = event->kind | name.size << 8;

    if (event->kind == EVENT_BEGIN || event->kind == EVENT_END)
        code |= (uint64_t)event->origin << 32;
    if (name.size)
        code ^= (uint64_t)(uint8_t)name.data[0] << 16 | (uint64_t)(uint8_t)name.data[name.size / 2]
                                                            << 24;
    return (uint8_t)(code * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

__attribute__((flatten)) char *pack_event(struct packing *packing, char *cursor,
                                          const struct event *event)
{
    uint8_t index = slot_of(event);
    struct event *slot = &packing->slots[index];
    uint64_t step = event->time - packing->time;
    uint64_t mask = differs(event->name, slot->name) | differs(event->group, slot->group) << 1 |
                    differs(event->text, slot->text) << 2;

    mask |= changed_words(event, slot) << STRINGS;
    *cursor++ = (char)index;
    cursor = put(put(cursor, step << 1 ^ -(step >> 63)), mask);
    packing->time = event->time;
    if (mask & 1)
        cursor = put_text(cursor, event->name, &slot->name);
    if (mask & 2)
        cursor = put_text(cursor, event->group, &slot->group);
    if (mask & 4)
        cursor = put_text(cursor, event->text, &slot->text);
    for (mask >>= STRINGS; mask; mask &= mask - 1) {
        size_t word = (size_t)__builtin_ctzll(mask);

        cursor = put(cursor, word_of(event, word) ^ word_of(slot, word));
        set_word(slot, word, word_of(event, word));
    }
    return cursor;
}

const struct event *unpack_event(struct packing *packing, const char **cursor)
{
    struct event *slot = &packing->slots[(uint8_t) * (*cursor)++];
    uint64_t step = take(cursor);
    uint64_t mask = take(cursor);

    slot->time = packing->time += step >> 1 ^ -(step & 1);
    if (mask & 1)
        slot->name = take_text(cursor);
    if (mask & 2)
        slot->group = take_text(cursor);
    if (mask & 4)
        slot->text = take_text(cursor);
    for (mask >>= STRINGS; mask; mask &= mask - 1) {
        size_t word = (size_t)__builtin_ctzll(mask);

        set_word(slot, word, word_of(slot, word) ^ take(cursor));
    }
    return slot;
}
