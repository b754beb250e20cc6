/* Reads JSON from memory into the logs of trace.h, where time 0 is a "ts" of 1000. */
#ifndef TESTS_UNIT_SUPPORT_IMPORT_H
#define TESTS_UNIT_SUPPORT_IMPORT_H

#include "tests/unit/support/trace.h"

/* Of the last import, one a line. */
extern char import_messages[4096];

/* Returns as read_trace() does. `sink` may be NULL. */
int import_bytes(const char *data, size_t size, const struct sink *sink);
/* Takes ' for ", and returns the log. */
const char *import_json(const char *json);
/* Takes ' for ", and returns the messages. */
const char *import_refused(const char *json);

#endif
