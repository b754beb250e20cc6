/* A comparison, for people. */
#ifndef LIB_FORMATS_TEXT_DIFF_H
#define LIB_FORMATS_TEXT_DIFF_H

#include "lib/base/output.h"
#include "lib/stats/compare.h"

/* The table, a line for each name that changed, and the count of each verdict. */
void comparison_print(struct output *output, const struct comparison *comparison);

struct sentence {
    char text[2 * PRINTABLE_SIZE(NAME_MAX_BYTES) + 256];
};

/* "encode: mean 900 us -> 1.20 ms, +33% (noise 5.1%)", for a name that both traces have. */
struct sentence change_describe(const struct change *change);

#endif
