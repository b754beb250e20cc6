/* Pieces of JSON that more than one writer needs. */
#pragma once

#include "lib/base/output.h"
#include "lib/stats/stats.h"

/*
 * Writes the prefix as it is, and then the text in quotes. Bytes that are not UTF-8 become U+FFFD.
 */
void json_string(struct output *output, const char *prefix, struct text text);
/* Whether json_string() only puts quotes around it. */
bool json_is_plain(struct text text);
/* JSON has no NaN or infinity, so those become strings. */
void json_value(struct output *output, const struct argument *argument);
/* The counts of a finished trace, as members of an object that the caller opens and closes. */
void json_totals(struct output *output, const struct report *report, const char *separator);
