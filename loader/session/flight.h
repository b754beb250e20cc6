/* --flight: a live trace that writes nothing until something triggers a dump. */
#ifndef LOADER_SESSION_FLIGHT_H
#define LOADER_SESSION_FLIGHT_H

#include "loader/session/options.h"

/* Returns the exit status. */
int flight_run(struct options *options);

#endif
