/* The options of the flight recorder, for the option table. */
#ifndef LOADER_CLI_FLIGHT_OPTIONS_H
#define LOADER_CLI_FLIGHT_OPTIONS_H

#include "loader/cli/option_table.h"

bool flight_set_length(struct parser *parser);
bool flight_add_trigger(struct parser *parser);
bool flight_set_cooldown(struct parser *parser);
bool flight_set_max_dumps(struct parser *parser);
bool flight_set_memory(struct parser *parser);

/* Checks those options as a whole, and fills in the defaults. Says what is wrong if it fails. */
bool flight_complete(struct options *options);

#endif
