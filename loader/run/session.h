/* One live trace, from loading the programs to finishing the files. */
#ifndef LOADER_RUN_SESSION_H
#define LOADER_RUN_SESSION_H

#include "loader/options.h"
#include "loader/run/mode.h"

/* `mode` may be NULL. Returns the exit status. */
int session_run(struct options *options, const struct mode *mode);

#endif
