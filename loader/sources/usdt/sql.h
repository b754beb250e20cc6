/* Takes the literals and comments out of SQL, since they may hold secrets. */
#ifndef LOADER_SOURCES_USDT_SQL_H
#define LOADER_SOURCES_USDT_SQL_H

#include "lib/base/text.h"

enum sql_dialect {
    SQL_POSTGRES,
    SQL_UNKNOWN, /* so also MySQL's "strings" and # comments */
};

/*
 * Copies the statement to `buffer`, with a ? for each. It never grows. `is_cut` means that it may
 * end anywhere; a whole one that ends inside quotes is malformed.
 */
struct text sql_redact(struct text statement, enum sql_dialect dialect, bool is_cut, char *buffer);

#endif
