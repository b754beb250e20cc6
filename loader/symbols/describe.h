/* A stack as text: a line for each frame, innermost first. */
#ifndef LOADER_SYMBOLS_DESCRIBE_H
#define LOADER_SYMBOLS_DESCRIBE_H

#include "lib/model/event.h"
#include "loader/symbols/spaces.h"

/* Starts zeroed. */
struct describer {
    struct spaces spaces;
    struct symbols kernel;
    bool has_read_kernel;
    size_t size;
    char text[MAX_STACK_BYTES];
};

/* Valid until the next call. May wait for files. */
struct text describe_stack(struct describer *describer, const struct stack_record *stack);
void describer_free(struct describer *describer);

#endif
