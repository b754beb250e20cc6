/* The slowest spans of the trace, with copies of all that may explain them. */
#include "lib/spans/state.h"

static size_t size_of(const struct argument *list, size_t *count)
{
    size_t size = 0;

    for (; list; list = list->next, ++*count)
        size += list->key.size + list->string.size;
    return size;
}

static struct argument *copy_list(struct argument *to, char **strings, const struct argument *list)
{
    for (; list; list = list->next, to++) {
        *to = *list;
        to->next = to + 1;
        to->key = text_copy(strings, list->key);
        to->string = text_copy(strings, list->string);
    }
    return to;
}

/* One block holds the arguments, their strings and the text. */
static void copy_details(struct slow_span *slow, const struct span *span)
{
    size_t count = 0;
    size_t size = size_of(span->key, &count) + size_of(span->arguments, &count) + span->text.size;
    struct argument *block = count || size ? malloc(count * sizeof *block + size) : NULL;

    if (!block)
        return;
    char *strings = (char *)(block + count);
    copy_list(copy_list(block, &strings, span->key), &strings, span->arguments);
    slow->text = text_copy(&strings, span->text);
    if (count) {
        block[count - 1].next = NULL;
        slow->arguments = block;
    }
}

static void free_details(struct slow_span *slow)
{
    free(slow->arguments ? slow->arguments : (void *)slow->text.data);
}

/* The span must last at least `slow_enough`. */
__attribute__((noinline)) void slowest_add(struct ranking *ranking, const struct row *row,
                                           const struct span *span)
{
    struct slow_span *slowest = ranking->spans;
    size_t at = ranking->count;

    if (at == MAX_SLOWEST)
        free_details(&slowest[--at]);
    ranking->count = at + 1;
    for (; at > 0 && slowest[at - 1].duration < span->duration; at--)
        slowest[at] = slowest[at - 1];
    slowest[at] = (struct slow_span){.row = row,
                                     .begin = span->begin,
                                     .duration = span->duration,
                                     .pid = span->pid,
                                     .tid = span->tid,
                                     .biggest_child = span->biggest_child,
                                     .has_sched = span->sched != NULL};
    if (span->sched)
        slowest[at].sched = *span->sched;
    copy_details(&slowest[at], span);
    if (ranking->count == MAX_SLOWEST)
        ranking->slow_enough = slowest[MAX_SLOWEST - 1].duration + 1;
}

/* Merges the two rankings. The copies share their details with the builder. */
size_t slowest_list(const struct builder *builder, struct slow_span list[2 * MAX_SLOWEST])
{
    const struct ranking *stack = &builder->slowest[0];
    const struct ranking *async = &builder->slowest[1];
    size_t count = stack->count + async->count;

    for (size_t s = 0, a = 0; s + a < count; list++) {
        bool from_stack = a == async->count || (s < stack->count && stack->spans[s].duration >=
                                                                        async->spans[a].duration);
        *list = from_stack ? stack->spans[s++] : async->spans[a++];
    }
    return count;
}

void slowest_free(struct builder *builder)
{
    for (size_t kind = 0; kind < COUNT_OF(builder->slowest); kind++) {
        for (size_t i = 0; i < builder->slowest[kind].count; i++)
            free_details(&builder->slowest[kind].spans[i]);
    }
}
