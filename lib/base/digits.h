/* Writes decimal numbers without a branch for each digit. Each function returns the number's end.
 */
#pragma once

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define MAX_DIGITS_SIZE 32 /* that any of these may touch */

/* The values of eight digits, the first in the lowest byte, all computed at once. */
static inline uint64_t eight_digits(uint64_t number)
{
    uint64_t fours = number / 10000 | number % 10000 << 32;
    uint64_t hundreds = fours * 10486 >> 20 & UINT64_C(0x7f0000007f);
    uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t tens = twos * 103 >> 10 & UINT64_C(0x000f000f000f000f);

    return tens | (twos - 10 * tens) << 8;
}

/* Writes 8 bytes, and keeps the digits that are needed, or at least `width`. */
static inline char *put_eight(char *to, uint64_t number, int width)
{
    uint64_t digits = eight_digits(number);
    int zeros = __builtin_ctzll(digits | UINT64_C(1) << 8 * (8 - width)) / 8;

    digits = htole64((digits | UINT64_C(0x3030303030303030)) >> 8 * zeros);
    memcpy(to, &digits, sizeof digits);
    return to + 8 - zeros;
}

static inline char *digits_put(char *to, uint64_t number)
{
    const uint64_t eight = 100000000;

    if (number < eight)
        return put_eight(to, number, 1);
    if (number < eight * eight)
        to = put_eight(to, number / eight, 1);
    else
        to = put_eight(put_eight(to, number / eight / eight, 1), number / eight % eight, 8);
    return put_eight(to, number % eight, 8);
}

/* 1234 gives "1.234". */
static inline char *digits_put_thousandths(char *to, uint64_t number)
{
    uint32_t rest = number % 1000;
    uint32_t tens = rest / 10;
    uint32_t decimals = htole32(0x3030302e | tens / 10 << 8 | tens % 10 << 16 | rest % 10 << 24);

    if (number < 10000)
        *to++ = (char)('0' + number / 1000);
    else
        to = digits_put(to, number / 1000);
    memcpy(to, &decimals, sizeof decimals);
    return to + sizeof decimals;
}
