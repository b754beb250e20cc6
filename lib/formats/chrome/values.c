/* Times, ids and numbers from their text, and arguments in packed form. */
#include "lib/formats/chrome/import.h"

#include <locale.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_EXPONENT 1000

static bool take(struct text *text, char byte)
{
    if (!text->size || *text->data != byte)
        return false;
    *text = (struct text){text->data + 1, text->size - 1};
    return true;
}

static bool take_sign(struct text *text)
{
    return !take(text, '+') && take(text, '-');
}

static struct text take_digits(struct text *text)
{
    struct text digits = {text->data, 0};

    while (digits.size < text->size && (unsigned)(digits.data[digits.size] - '0') < 10)
        digits.size++;
    *text = (struct text){text->data + digits.size, text->size - digits.size};
    return digits;
}

static bool append_digit(uint64_t *value, unsigned base, unsigned digit)
{
    return !__builtin_mul_overflow(*value, base, value) &&
           !__builtin_add_overflow(*value, digit, value);
}

struct decimal {
    struct text whole, fraction;
    int exponent;
    bool negative;
};

static bool split_decimal(struct text text, struct decimal *decimal)
{
    if (!text.size)
        return false;
    *decimal = (struct decimal){.negative = take_sign(&text)};
    decimal->whole = take_digits(&text);
    if (take(&text, '.'))
        decimal->fraction = take_digits(&text);
    if (take(&text, 'e') || take(&text, 'E')) {
        bool negative = take_sign(&text);
        struct text digits = take_digits(&text);

        if (!digits.size)
            return false;
        for (size_t i = 0; i < digits.size && decimal->exponent < MAX_EXPONENT; i++)
            decimal->exponent = decimal->exponent * 10 + (digits.data[i] - '0');
        decimal->exponent *= negative ? -1 : 1;
    }
    return !text.size && decimal->whole.size + decimal->fraction.size;
}

static unsigned digit_at(const struct decimal *decimal, long place)
{
    size_t at = (size_t)place;

    if (at < decimal->whole.size)
        return (unsigned)(decimal->whole.data[at] - '0');
    at -= decimal->whole.size;
    return at < decimal->fraction.size ? (unsigned)(decimal->fraction.data[at] - '0') : 0;
}

/* In integers, as a double cannot hold the nanoseconds since 1970. Rounds to the nearest. */
bool value_time(struct text microseconds, int64_t *ns)
{
    struct decimal decimal;
    uint64_t value = 0;

    if (!split_decimal(microseconds, &decimal))
        return false;
    long places = (long)decimal.whole.size + decimal.exponent + 3;
    for (long place = 0; place < places; place++) {
        if (!append_digit(&value, 10, digit_at(&decimal, place)))
            return false;
    }
    if (value >= TIME_LIMIT - 1)
        return false;
    value += places >= 0 && digit_at(&decimal, places) >= 5;
    *ns = decimal.negative ? -(int64_t)value : (int64_t)value;
    return true;
}

/* A decimal or 0x number of up to 64 bits. Some writers end every number with ".0". */
bool value_id(struct text text, uint64_t *id)
{
    bool is_hex = text.size > 2 && text.data[0] == '0' && (text.data[1] | 0x20) == 'x';
    unsigned base = is_hex ? 16 : 10;

    if (text.size > 2 && memcmp(text.data + text.size - 2, ".0", 2) == 0)
        text.size -= 2;
    *id = 0;
    for (size_t i = is_hex ? 2 : 0; i < text.size; i++) {
        unsigned digit = (unsigned)(text.data[i] - '0');
        unsigned letter = (unsigned)((text.data[i] | 0x20) - 'a');

        digit = digit < 10 ? digit : letter < 6 ? 10 + letter : base;
        if (digit >= base || !append_digit(id, base, digit))
            return false;
    }
    return text.size > 0;
}

/* A program that embeds us may have chosen a locale with a decimal comma. */
static bool parse_real(struct text text, double *real)
{
    char string[NAME_MAX_BYTES + 1];
    locale_t plain = text.size < sizeof string ? newlocale(LC_ALL_MASK, "C", NULL) : NULL;

    if (!plain)
        return false;
    memcpy(string, text.data, text.size);
    string[text.size] = 0;
    *real = strtod_l(string, NULL, plain);
    freelocale(plain);
    return true;
}

/* Fails for an integer beyond 64 signed bits, which a double would change. */
bool value_number(struct text text, struct value *number)
{
    struct decimal decimal;
    uint64_t value;

    if (!split_decimal(text, &decimal))
        return false;
    if (decimal.whole.data + decimal.whole.size < text.data + text.size) {
        if (!parse_real(text, &number->real))
            return false;
        number->type = VALUE_DOUBLE;
        return true;
    }
    if (!value_id(decimal.whole, &value) || value > (uint64_t)INT64_MAX + decimal.negative)
        return false;
    number->type = VALUE_INT;
    number->integer = (int64_t)(decimal.negative ? -value : value);
    return true;
}

uint64_t value_hash(uint64_t seed, struct text text)
{
    return XXH3_64bits_withSeed(text.size ? text.data : "", text.size, seed);
}

/* Stands before the key and the value. */
struct packed {
    uint8_t type, key_size;
    uint16_t value_size;
};

bool arguments_add(struct packed_arguments *arguments, const struct argument *argument)
{
    struct text number = {(const char *)&argument->value.integer, sizeof argument->value.integer};
    struct text value = argument->value.type == VALUE_STRING ? argument->value.string : number;
    struct packed head = {argument->value.type, (uint8_t)argument->key.size, (uint16_t)value.size};
    char *cursor = arguments->data + arguments->size;

    if (arguments->size + sizeof head + head.key_size + value.size > sizeof arguments->data)
        return false;
    text_copy(&cursor, (struct text){(const char *)&head, sizeof head});
    text_copy(&cursor, argument->key);
    text_copy(&cursor, value);
    arguments->size = (size_t)(cursor - arguments->data);
    arguments->count++;
    return true;
}

bool arguments_take(struct text *packed, struct argument *argument)
{
    struct packed head;

    if (!packed->size)
        return false;
    memcpy(&head, packed->data, sizeof head);
    const char *value = packed->data + sizeof head + head.key_size;
    *argument = (struct argument){.value.type = head.type,
                                  .key = {packed->data + sizeof head, head.key_size}};
    if (head.type == VALUE_STRING)
        argument->value.string = (struct text){value, head.value_size};
    else
        memcpy(&argument->value.integer, value, sizeof argument->value.integer);
    packed->size -= sizeof head + head.key_size + head.value_size;
    packed->data = value + head.value_size;
    return true;
}

/* Leaves `argument` zeroed if there is none with that key. */
bool arguments_find(struct text packed, struct text key, struct argument *argument)
{
    while (arguments_take(&packed, argument)) {
        if (text_equal(argument->key, key))
            return true;
    }
    *argument = (struct argument){.value.type = VALUE_INT};
    return false;
}
