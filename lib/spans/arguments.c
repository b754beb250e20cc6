/* The arguments of open spans, in memory that is charged to their process. */
#include "lib/spans/parts.h"

#define MAX_ARGUMENTS 64
#define ARGUMENT_OVERHEAD 32

static uint64_t argument_backlog(const struct argument *argument)
{
    return ARGUMENT_OVERHEAD + argument->key.size + argument->value.string.size;
}

struct argument *argument_new(struct process *process, struct text key, struct value value)
{
    if (value.type == VALUE_STRING)
        value = (struct value){VALUE_STRING, .string = value.string.data ? value.string : TEXT("")};
    else
        value.string = text_of(NULL);

    struct argument *argument =
        budget_alloc(process, sizeof *argument + key.size + value.string.size);
    if (!argument)
        return NULL;

    char *cursor = (char *)(argument + 1);
    *argument = (struct argument){.key = text_copy(&cursor, key), .value = value};
    argument->value.string = text_copy(&cursor, value.string);
    process->builder->backlog += argument_backlog(argument);
    return argument;
}

void argument_remove(struct process *process, struct argument **link)
{
    struct argument *argument = *link;

    if (!argument)
        return;
    *link = argument->next;
    process->builder->backlog -= argument_backlog(argument);
    budget_free(process, argument);
}

struct argument **arguments_find_link(struct argument_list *list, struct text key)
{
    struct argument **link = &list->first;

    while (*link && !text_equal((*link)->key, key))
        link = &(*link)->next;
    return link;
}

static void replace(struct process *process, struct argument **link, struct argument *argument)
{
    argument_remove(process, link);
    argument->next = *link;
    *link = argument;
}

void arguments_set(struct process *process, struct argument_list *list, const struct event *event)
{
    struct argument **link = &list->first;
    struct argument *argument = NULL;
    unsigned position = 0;

    for (; *link && !text_equal((*link)->key, event->argument.key); link = &(*link)->next)
        position++;
    if (position < MAX_ARGUMENTS)
        argument = argument_new(process, event->argument.key, event->argument.value);
    if (!argument) {
        count_capped(process->builder->totals, CAP_ARGUMENTS, 1);
        return;
    }
    list->events += !event->is_derived;
    replace(process, link, argument);
}

void arguments_move(struct process *process, struct argument_list *to, struct argument_list *from)
{
    for (struct argument *argument; to && (argument = from->first);) {
        from->first = argument->next;
        replace(process, arguments_find_link(to, argument->key), argument);
    }
    while (from->first)
        argument_remove(process, &from->first);
    if (to)
        to->events += from->events;
    from->events = 0;
}

struct argument async_key(const struct open_async *async)
{
    struct text value = {async->key + async->name_size + 2,
                         async->key_size - async->name_size - 2U};
    struct argument argument = {.value = {VALUE_STRING, .string = value}};

    if (async->key[0] != VALUE_STRING) {
        argument.value = (struct value){VALUE_INT, .integer = 0};
        memcpy(&argument.value.integer, value.data, sizeof argument.value.integer);
    }
    argument.key = async_key_name(&argument.value);
    return argument;
}
