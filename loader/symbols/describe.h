/* A stack as text: a line for each frame, innermost first. */
#ifndef LOADER_SYMBOLS_DESCRIBE_H
#define LOADER_SYMBOLS_DESCRIBE_H

#include "lib/model/event.h"
#include "loader/symbols/perf_map.h"
#include "loader/symbols/spaces.h"

struct stack_text {
    size_t size;
    bool is_full;
    char data[MAX_STACK_BYTES];
};

/* Starts zeroed. */
struct describer {
    struct spaces spaces;
    struct perf_maps perf_maps;
    struct symbols kernel;
    bool has_read_kernel;
    struct table cache; /* of frames, by binary and address */
    size_t cached_bytes;
    struct stack_text text;
};

/* Valid until the next call. May wait for files. */
struct text describe_stack(struct describer *describer, const struct stack_record *stack);
void describer_free(struct describer *describer);

#endif
