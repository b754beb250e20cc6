#include "loader/attach/family.h"

#include "loader/os/proc.h"

struct search {
    const struct program *program;
    bool add;
    size_t found;
};

bool family_add(const struct program *program, pid_t pid)
{
    struct process_info info;

    if (!program_request(program, CONTROL_ADD, pid))
        return false;
    /* The kernel side removes a target on its exit, unless that has already happened. */
    if (proc_info(pid, &info))
        return true;
    program_request(program, CONTROL_REMOVE, pid);
    return false;
}

static void visit(void *context, pid_t pid)
{
    struct search *search = context;
    struct process_info info;

    if (!program_is_target(search->program, pid, NULL) && proc_info(pid, &info) &&
        program_is_target(search->program, info.parent, NULL))
        search->found += !search->add || family_add(search->program, pid);
}

void family_add_descendants(const struct program *program)
{
    struct search search = {program, true, 0};

    /* A child may be listed before its parent, or fork while we look. */
    do {
        search.found = 0;
        proc_each(visit, &search);
    } while (search.found);
}

size_t family_count_outsiders(const struct program *program)
{
    struct search search = {program, false, 0};

    proc_each(visit, &search);
    return search.found;
}
