/* Finds the callers in a blocked thread's user stack. */
#ifndef LOADER_SYMBOLS_UNWIND_H
#define LOADER_SYMBOLS_UNWIND_H

#include "loader/symbols/spaces.h"

/* Gives the thread's place, then return addresses. Returns how many. */
size_t unwind(struct spaces *spaces, const struct stack_record *stack,
              uint64_t addresses[MAX_USER_FRAMES]);

#endif
