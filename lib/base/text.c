#include "lib/base/text.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define KEPT_END 100

static bool is_continuation(char byte)
{
    return (byte & 0xc0) == 0x80;
}

struct text text_copy(char **cursor, struct text text)
{
    struct text copy = {text.data ? *cursor : NULL, text.size};

    if (text.data)
        memcpy(*cursor, text.data, text.size);
    *cursor += text.size;
    return copy;
}

int text_compare(struct text a, struct text b)
{
    int order = a.size && b.size ? memcmp(a.data, b.data, a.size < b.size ? a.size : b.size) : 0;

    return order ? order : (a.size > b.size) - (a.size < b.size);
}

size_t text_decode(struct text text, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    uint32_t value = (unsigned char)text.data[0];
    size_t size = value >= 0xf0 ? 4 : value >= 0xe0 ? 3 : 2;

    *character = value;
    if (value < 0x80)
        return 1;
    if (value < 0xc0 || value > 0xf4 || size > text.size)
        return 0;
    value &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        if (!is_continuation(text.data[i]))
            return 0;
        value = value << 6 | (text.data[i] & 0x3f);
    }
    if (value < smallest[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *character = value;
    return size;
}

bool text_is_control(uint32_t character)
{
    return character < 0x20 || (character >= 0x7f && character < 0xa0) ||
           (character >= 0x2028 && character <= 0x202e) || /* line breaks, direction overrides */
           (character >= 0x2066 && character <= 0x2069);
}

struct text text_cut(struct text text, size_t limit, char *buffer)
{
    const struct text ellipsis = TEXT(ELLIPSIS);
    size_t size = limit - ellipsis.size;
    char *cursor = buffer;

    if (text.size <= limit)
        return text;
    for (int back = 0; back < 3 && is_continuation(text.data[size]); back++)
        size--;
    text_copy(&cursor, (struct text){text.data, size});
    text_copy(&cursor, ellipsis);
    return (struct text){buffer, size + ellipsis.size};
}

struct text text_shorten(struct text name, char buffer[NAME_MAX_BYTES])
{
    char hash[sizeof "123456789abc" ELLIPSIS];

    if (name.size <= NAME_MAX_BYTES)
        return name;
    struct text end = {name.data + name.size - KEPT_END, KEPT_END};
    for (int skipped = 0; skipped < 3 && is_continuation(*end.data); skipped++)
        end = (struct text){end.data + 1, end.size - 1};
    snprintf(hash, sizeof hash, "%012" PRIx64 ELLIPSIS, XXH3_64bits(name.data, name.size) >> 16);

    char *cursor = buffer + text_cut(name, NAME_MAX_BYTES - KEPT_END - strlen(hash), buffer).size;
    text_copy(&cursor, text_of(hash));
    text_copy(&cursor, end);
    return (struct text){buffer, (size_t)(cursor - buffer)};
}

struct text text_repair(struct text text, char *buffer)
{
    char *cursor = buffer;

    while (text.size) {
        uint32_t character;
        size_t size = text_decode(text, &character);
        size_t step = size ? size : 1;

        text_copy(&cursor, size ? (struct text){text.data, size} : TEXT("\xef\xbf\xbd"));
        text.data += step;
        text.size -= step;
    }
    return (struct text){buffer, (size_t)(cursor - buffer)};
}

const char *text_printable(struct text text, char *buffer, size_t size)
{
    char *cursor = buffer;

    while (text.size && (size_t)(cursor - buffer) + 4 < size) {
        uint32_t character;
        size_t step = text_decode(text, &character);

        if (step && !text_is_control(character)) {
            text_copy(&cursor, (struct text){text.data, step});
        } else {
            cursor += snprintf(cursor, 5, "\\x%02x", (unsigned char)text.data[0]);
            step = 1;
        }
        text.data += step;
        text.size -= step;
    }
    *cursor = 0;
    return buffer;
}

struct string printable(struct text text)
{
    struct string string;

    text_printable(text, string.text, sizeof string.text);
    return string;
}

struct string string_format(const char *format, ...)
{
    struct string string;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(string.text, sizeof string.text, format, arguments);
    va_end(arguments);
    return string;
}

struct text text_trim(struct text text)
{
    while (text.size && strchr(" \t", text.data[0]))
        text = (struct text){text.data + 1, text.size - 1};
    while (text.size && strchr(" \t", text.data[text.size - 1]))
        text.size--;
    return text;
}

bool text_matches(struct text glob, struct text text)
{
    char pattern[2 * TEXT_MAX_BYTES], string[TEXT_MAX_BYTES + 1];

    if (text_equal(glob, text))
        return true;
    if (glob.size >= sizeof pattern || text.size >= sizeof string)
        return false;
    pattern[text_copy(&(char *){pattern}, glob).size] = 0;
    string[text_copy(&(char *){string}, text).size] = 0;
    return fnmatch(pattern, string, 0) == 0;
}

int text_width(const char *string)
{
    int width = 0;

    for (; *string; string++)
        width += (*string & 0xc0) != 0x80;
    return width;
}
