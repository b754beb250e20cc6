/* Which processes the user wants. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum target_kind {
    TARGET_NONE,
    TARGET_PIDS,
    TARGET_COMMAND, /* once launched, its process is the one PID and its executable the file */
    TARGET_FILE,
    TARGET_ALL,
    TARGET_SELECTED, /* by --name, --cgroup or --unit */
};

struct target {
    enum target_kind kind;
    pid_t *pids;
    size_t pid_count;
    bool follow;
    const char *file;
    char **command;
    struct selectors *selectors; /* or NULL */
    struct rules *rules;         /* from --span and --preset, or NULL */
};

/* Plain -p: these processes, and no others. */
static inline bool target_is_narrow(const struct target *target)
{
    return target->kind == TARGET_PIDS && !target->follow;
}

/* Whether the trace goes on when it has no process. */
static inline bool target_outlives_processes(const struct target *target)
{
    return target->kind != TARGET_PIDS && target->kind != TARGET_COMMAND;
}

/* Checks that the PIDs or the file exist, and says what is wrong. Maps thread ids to PIDs. */
bool target_check(struct target *target);

/* Says that there is nothing to trace, and what to do about it. */
void target_explain_no_markers(const struct target *target, bool is_32_bit);

/* Such as "pid 42 (server)", for messages. */
struct string target_describe(const struct target *target);
