/*
 * The names that programs have given their threads, for records that have only the kernel's. Each
 * is kept past its thread's exit, since the holder of a lock may be told of only after that.
 */
#include "lib/spans/parts.h"

struct given_name {
    struct table_node node;
    struct task_name name;
};

#define MAX_GIVEN_NAMES 4096

void given_names_note(const struct thread *thread)
{
    struct table *names = &thread->builder->given_names;
    const uint32_t key[] = {thread->process->pid, thread->tid};
    struct given_name *given =
        thread->is_named ? table_put(names, MAX_GIVEN_NAMES, sizeof *given, key, sizeof key) : NULL;

    if (given)
        given->name = thread->name;
    else
        table_delete(names, table_find(names, key, sizeof key));
}

struct other_thread given_names_apply(const struct builder *builder, struct other_thread other)
{
    const uint32_t key[] = {other.pid, other.tid};
    const struct given_name *given = table_find(&builder->given_names, key, sizeof key);

    other.name = given ? task_name_text(&given->name) : other.name;
    return other;
}
