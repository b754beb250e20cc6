/* Strings from traced programs: any bytes but NUL, and not to be trusted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define NOINLINE __attribute__((noinline))
#define ALWAYS_INLINE __attribute__((always_inline)) static inline
#define UNUSED __attribute__((unused))

#define NAME_MAX_BYTES 255
#define TEXT_MAX_BYTES 1023
#define MAX_STACK_BYTES 16384 /* of the text of one call stack */
#define ELLIPSIS "\xe2\x80\xa6"

/* Not NUL-terminated. `data` is NULL for a string that is absent, which differs from empty. */
struct text {
    const char *data;
    size_t size;
};

#define TEXT(literal) ((struct text){literal, sizeof(literal) - 1})

static inline struct text text_of(const char *string)
{
    return (struct text){string, string ? strlen(string) : 0};
}

ALWAYS_INLINE bool text_equal(struct text a, struct text b)
{
    const size_t word = sizeof(uint64_t);

    if (a.size != b.size || a.size == 0)
        return a.size == b.size;
    if (a.size < word || a.size > 3 * word)
        return a.data == b.data || memcmp(a.data, b.data, a.size) == 0;
    /* Most names are this short, and three words that may overlap need no call. */
    size_t last = a.size - word;
    return memcmp(a.data, b.data, word) == 0 &&
           memcmp(a.data + last / 2, b.data + last / 2, word) == 0 &&
           memcmp(a.data + last, b.data + last, word) == 0;
}

/* As memcmp() does, with a prefix before the longer text. */
int text_compare(struct text a, struct text b);

/* Copies `text` to `*cursor`, moves the cursor on, and returns the copy. */
struct text text_copy(char **cursor, struct text text);

/* Without the spaces and tabs at its ends. */
struct text text_trim(struct text text);

/* As fnmatch() has it, or else by equality, which lets a name such as operator[] stand for itself.
 */
bool text_matches(struct text glob, struct text text);

/* Returns the size of the first character, or 0 if the bytes there are not valid UTF-8. */
size_t text_decode(struct text text, uint32_t *character);

/* Whether a terminal would act on this character, or let it disguise what follows. */
bool text_is_control(uint32_t character);

/* Cuts a text longer than `limit` at a character and ends it with an ellipsis, in `buffer`. */
struct text text_cut(struct text text, size_t limit, char *buffer);

/*
 * Makes a name fit NAME_MAX_BYTES, in `buffer` if it must: its start, a hash of all of it, and its
 * end, which for a C++ method is the part that tells it from others.
 */
struct text text_shorten(struct text name, char buffer[NAME_MAX_BYTES]);

#define REPAIRED_SIZE(bytes) (3 * (size_t)(bytes))

/* Copies a text to `buffer`, with U+FFFD for each byte that is not valid UTF-8. */
struct text text_repair(struct text text, char *buffer);

/* A C string that is returned by value, so that `.text` can be passed on within one expression. */
struct string {
    char text[4608]; /* a path, and more */
};

/* These two cut what does not fit. The second adds to a C string in a zeroed array. */
__attribute__((format(printf, 1, 2))) struct string string_format(const char *format, ...);
#define string_append(buffer, ...)                                 \
    memccpy(strchr(buffer, 0), string_format(__VA_ARGS__).text, 0, \
            sizeof(buffer) - strlen(buffer) - 1)

/* How many characters a C string of valid UTF-8 has. */
int text_width(const char *string);

#define PRINTABLE_SIZE(bytes) (4 * (bytes) + 1)

/* Makes a C string that is safe on a terminal: controls and invalid bytes become \xNN. */
const char *text_printable(struct text text, char *buffer, size_t size);
/* The same by value, for where speed does not matter. */
struct string printable(struct text text);
