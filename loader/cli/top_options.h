/* The options that only `top` has, for the option table. */
#ifndef LOADER_CLI_TOP_OPTIONS_H
#define LOADER_CLI_TOP_OPTIONS_H

#include "loader/cli/option_table.h"

bool top_set_interval(struct parser *parser);
bool top_set_sort(struct parser *parser);
bool top_set_by(struct parser *parser);

#endif
