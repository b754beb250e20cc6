/* The page of a comparison. */
#pragma once

#include "lib/formats/common/writer.h"
#include "lib/stats/compare.h"

/* What the page needs of one trace. Starts zeroed, and must not move once it is open. */
struct diff_side {
    const char *name; /* of its file */
    struct sink sink; /* takes the trace */
    struct output output;
    struct output data; /* its part of the page, in memory */
};

/* Fails for lack of memory. */
bool diff_side_open(struct diff_side *side, const char *name);
/* Takes one that is not open too. */
void diff_side_close(struct diff_side *side);

/* `notices` are lines of printable text, which the page starts with. */
void diff_write_page(struct output *output, const struct diff_side *before,
                     const struct diff_side *after, const struct comparison *comparison,
                     const char *notices);
