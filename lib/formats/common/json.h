/* Pieces of JSON that more than one writer needs. */
#ifndef LIB_FORMATS_COMMON_JSON_H
#define LIB_FORMATS_COMMON_JSON_H

#include "lib/base/output.h"
#include "lib/stats/report.h"

/* Quoted. Bytes that are not UTF-8 become U+FFFD. */
void json_string(struct output *output, struct text text);
/* JSON has no NaN or infinity, so those become strings. */
/* Whether json_string() only puts quotes around it. */
bool json_is_plain(struct text text);
void json_value(struct output *output, const struct argument *argument);
/* The counts of a finished trace, as members of an object that the caller opens and closes. */
void json_totals(struct output *output, const struct report *report, const char *separator);

#endif
