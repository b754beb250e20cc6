/* Reports for people, which the loader also prints by itself. */
#pragma once

#include "lib/base/output.h"
#include "lib/stats/compare.h"
#include "lib/stats/stats.h"

#define NO_MATCH                                                                                \
    "no span matches --where, all of whose conditions must hold of one span; --by KEY lists a " \
    "key's values"
#define SUMMARY_ROWS 20 /* on a terminal, and at the end of a recording */

/* All of it, within the output's columns. */
void summary_write(struct output *output, const struct report *report, size_t max_rows);
/* The counts, and a line for each way in which the trace is not whole. */
void summary_write_totals(struct output *output, const struct report *report);
/* Only those lines. */
void summary_write_caveats(struct output *output, const struct report *report);
/* The processes that were killed, and unless `only_signals` those that failed. */
void summary_write_deaths(struct output *output, const struct report *report, bool only_signals);

/* In table.c. */
void summary_write_table(struct output *output, const struct report *report, size_t max_rows);

/* In slowest.c. These write nothing if the report has none. */
void summary_write_waits(struct output *output, const struct report *report);
void summary_write_stalls(struct output *output, const struct report *report);
void summary_write_deadlocks(struct output *output, const struct report *report);
void summary_write_slowest(struct output *output, const struct report *report);
/* The `explain` command to try. */
void summary_write_next(struct output *output, const struct report *report);

/* diff.c: a comparison, for people. */

/* The table, a line for each name that changed, and the count of each verdict. */
void comparison_print(struct output *output, const struct comparison *comparison);

/* "encode: mean 900 us -> 1.20 ms, +33% (noise 5.1%)", for a name that both traces have. */
struct string change_describe(const struct change *change);
/* The same for one that is slower or faster, with whether that is in its own time. */
struct string change_describe_finding(const struct change *change);
/* "7 names: 1 slower, 6 within noise." */
struct string comparison_count_verdicts(const struct comparison *comparison);
const char *verdict_name(enum verdict verdict);

/* Whether its overhead is a large part of its total, and not negligible beside the first row. */
bool row_has_overhead(const struct report *report, const struct row *row);
