/* Puts running processes into the kernel's set of targets. */
#ifndef LOADER_ATTACH_FAMILY_H
#define LOADER_ATTACH_FAMILY_H

#include "loader/bpf/program.h"

/* Fails if the process has exited. */
bool family_add(const struct program *program, pid_t pid);

/* Adds the present descendants of all targets; the kernel side adds future ones. */
void family_add_descendants(const struct program *program);

/* How many children of targets are not targets themselves. */
size_t family_count_outsiders(const struct program *program);

#endif
