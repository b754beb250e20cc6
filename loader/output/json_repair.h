/*
 * SIGKILL can cut a write short, and leave a file that no viewer opens. The repair process is a
 * process that outlives the tracer just long enough to cut the file back to its last whole flush.
 */
#ifndef LOADER_OUTPUT_JSON_REPAIR_H
#define LOADER_OUTPUT_JSON_REPAIR_H

#include "lib/base/output.h"

#include <sys/types.h>

/* Starts zeroed. */
struct repair {
    pid_t pid;
    int pipe;
    volatile uint64_t *whole_to;
};

/* Does nothing for an output that it could not mend. */
void repair_start(struct repair *repair, struct output *output);
void repair_dismiss(struct repair *repair);

#endif
