/* Unsigned LEB128 numbers, as captures and protobuf have them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define VARINT_MAX_BYTES 10

/* Returns the end of what it wrote. */
static inline char *varint_put(char *cursor, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *cursor++ = (char)(number | 0x80);
    *cursor = (char)number;
    return cursor + 1;
}

/* Moves the cursor on. Fails if the number runs past `limit`, or is too long. */
static inline bool varint_take(const char **cursor, const char *limit, uint64_t *number)
{
    *number = 0;
    for (int i = 0; i < VARINT_MAX_BYTES && *cursor < limit; i++) {
        uint64_t byte = (unsigned char)*(*cursor)++;

        *number |= (byte & 0x7f) << 7 * i;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* The same, but quicker, for up to three bytes. The caller makes sure that they can be read. */
static inline bool varint_take_short(const char **cursor, uint64_t *number)
{
    const unsigned char *bytes = (const unsigned char *)*cursor;

    *number = bytes[0];
    ++*cursor;
    if (bytes[0] < 0x80)
        return true;
    *number += ((uint64_t)bytes[1] << 7) - 0x80;
    ++*cursor;
    if (bytes[1] < 0x80)
        return true;
    *number += ((uint64_t)bytes[2] << 14) - (0x80 << 7);
    ++*cursor;
    return bytes[2] < 0x80;
}

/* Maps the differences 0, -1, 1, -2 to 0, 1, 2, 3, so that small ones take few bytes. */
static inline uint64_t zigzag(uint64_t difference)
{
    return difference << 1 ^ -(difference >> 63);
}

static inline uint64_t unzigzag(uint64_t number)
{
    return number >> 1 ^ -(number & 1);
}
