/* Whether a trace is worth starting, once all that is present has its probes. */
#ifndef LOADER_ATTACH_VERDICT_H
#define LOADER_ATTACH_VERDICT_H

#include "loader/attach/coverage.h"

/* Says why not, or what it will wait for. */
bool verdict_on_start(struct coverage *coverage);

#endif
