/* --inject: has a launched command load our libraries in place of a vendor's profiler. */
#ifndef LOADER_SESSION_INJECT_H
#define LOADER_SESSION_INJECT_H

#include <stdbool.h>

/* Adds a list such as "nvtx,itt" to a set of bits. Says what is wrong if it fails. */
bool inject_parse(const char *list, unsigned *set);

/* Finds the libraries as the tracer, which may see more than the command's user. */
struct injection *inject_find(unsigned set);

/* In the command's process, once it is its user: sets the variables, or says why not. */
bool inject_apply(const struct injection *injection);

#endif
