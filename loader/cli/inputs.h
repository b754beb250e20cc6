/* The traces that `report` and `diff` read, and their offsets. */
#ifndef LOADER_CLI_INPUTS_H
#define LOADER_CLI_INPUTS_H

#include "lib/formats/reader.h"
#include "loader/session/options.h"

/* Starts zeroed. */
struct inputs {
    struct saved_trace traces[MAX_MERGED];
    size_t count;
};

/* "-" is standard input. Returns a descriptor, or says why not and returns -1. */
int trace_open_path(const char *path);
/* What messages call it. */
const char *trace_title(const char *path);

/* Both say why if they fail. The first finds usage errors, and opens nothing. */
bool inputs_parse(struct inputs *inputs, const struct options *options);
bool inputs_open(struct inputs *inputs);
/* Says where each trace of a merge lies, and what became of its PIDs. */
void inputs_list(const struct inputs *inputs);
void inputs_close(struct inputs *inputs);

#endif
