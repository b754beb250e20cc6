/* The parts of the summary that say why spans were slow. */
#ifndef LIB_FORMATS_TEXT_EXPLAIN_H
#define LIB_FORMATS_TEXT_EXPLAIN_H

#include "lib/base/output.h"
#include "lib/model/sink.h"

/* These two write nothing if the report has none. */
void explain_waits(struct output *output, const struct report *report);
void explain_slowest(struct output *output, const struct report *report);

#endif
