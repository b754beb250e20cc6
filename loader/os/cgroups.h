/* The cgroup file systems, of both versions, as this process sees them. */
#pragma once

#include "lib/base/text.h"

#define ANY_HIERARCHY (-1)

struct cgroup_path {
    int hierarchy;      /* its id, which is 0 for version 2 */
    struct string path; /* as in /proc/PID/cgroup */
};

/*
 * Takes a path within a hierarchy, one through a mount such as /sys/fs/cgroup, or a line of
 * /proc/PID/cgroup. The cgroup need not exist.
 */
struct cgroup_path cgroups_resolve(const char *word);

/* Visits the path of every cgroup in a mounted hierarchy, which may be ANY_HIERARCHY. */
void cgroups_each(int hierarchy, void (*visit)(void *context, const char *path), void *context);
