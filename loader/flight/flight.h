/* --flight: a live trace that writes nothing until something triggers a dump. */
#ifndef LOADER_FLIGHT_FLIGHT_H
#define LOADER_FLIGHT_FLIGHT_H

#include "loader/options.h"

/* Returns the exit status. */
int flight_run(struct options *options);

#endif
