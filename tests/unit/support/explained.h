/* Runs `explain` on a function that fires the markers of trace.h, as often as it is asked to. */
#ifndef TESTS_UNIT_SUPPORT_EXPLAINED_H
#define TESTS_UNIT_SUPPORT_EXPLAINED_H

#include "lib/explain/explain.h"
#include "tests/unit/support/written.h"

#define EXPLAINED_THREADS 8 /* of process 1, which all exist from the start */

extern struct findings findings;
extern int readings;

/* Replaces the findings, and checks that each one's causes fall and add up. Returns the first. */
const struct explanation *explain_fired(void (*fire)(void), const char *span,
                                        const struct filter *filter);
/* Such as "request/load blocked" or "request queued accept>handle". Lasts until the next call. */
const char *cause_text(const struct tail_cause *cause);
/* Of the findings. Lasts until the next call. */
const char *explained_as(const struct format *format, int columns);
/* A filter with one condition. */
struct filter filter_where(const char *condition);

#endif
