/* --flight: a live trace that writes nothing until something triggers a dump. */
#ifndef LOADER_FLIGHT_FLIGHT_H
#define LOADER_FLIGHT_FLIGHT_H

#include "loader/option_table.h"

/* Returns the exit status. */
int flight_run(struct options *options);

/* For the option table. */
bool flight_set_length(struct parser *parser);
bool flight_add_trigger(struct parser *parser);
bool flight_set_cooldown(struct parser *parser);
bool flight_set_max_dumps(struct parser *parser);
bool flight_set_memory(struct parser *parser);

/* Checks those options as a whole, and fills in the defaults. Says what is wrong if it fails. */
bool flight_complete(struct options *options);

#endif
