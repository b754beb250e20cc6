/* One live trace, from loading the programs to finishing the files. */
#ifndef LOADER_SESSION_SESSION_H
#define LOADER_SESSION_SESSION_H

#include "loader/session/mode.h"
#include "loader/session/options.h"

/* `mode` may be NULL. Returns the exit status. */
int session_run(struct options *options, const struct mode *mode);

#endif
