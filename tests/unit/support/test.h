/* cmocka, with the headers that it needs first, and seeded random numbers. */
#ifndef TESTS_UNIT_SUPPORT_TEST_H
#define TESTS_UNIT_SUPPORT_TEST_H

#include "lib/base/text.h"
#include "lib/base/units.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

#define assert_contains(string, part)                    \
    do {                                                 \
        if (!strstr(string, part))                       \
            fail_msg("no \"%s\" in:\n%s", part, string); \
    } while (0)

/* Shows the first line that differs. */
static inline void assert_same_lines(const char *one, const char *other)
{
    size_t line = 0, i = 0;

    for (; one[i] && one[i] == other[i]; i++)
        line = one[i] == '\n' ? i + 1 : line;
    if (one[i] != other[i])
        fail_msg("%.300s\nis not\n%.300s", one + line, other + line);
}

/* SplitMix64, so that a seed means the same with every libc. */
static inline uint64_t random_bits(uint64_t *seed)
{
    uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);

    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

static inline uint32_t random_below(uint64_t *seed, uint32_t limit)
{
    return (uint32_t)(random_bits(seed) % limit);
}

#endif
