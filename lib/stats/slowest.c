#include "lib/stats/slowest.h"

#include <stdlib.h>

#define MAX_ARGUMENT_BYTES 8192 /* of one span */

/* The arguments are visited twice: to size the copy, with `block` NULL, and then to fill it. */
struct copier {
    struct argument *block;
    char *strings;
    size_t bytes;
    uint32_t count, left_out;
};

static void copy_list(struct copier *copier, const struct argument *list)
{
    for (; list; list = list->next) {
        size_t bytes = sizeof *list + list->key.size + list->string.size;

        if (copier->bytes + bytes > MAX_ARGUMENT_BYTES) {
            copier->left_out++;
            continue;
        }
        if (copier->block) {
            struct argument *copy = &copier->block[copier->count];

            *copy = *list;
            copy->next = copy + 1;
            copy->key = text_copy(&copier->strings, list->key);
            copy->string = text_copy(&copier->strings, list->string);
        }
        copier->bytes += bytes;
        copier->count++;
    }
}

/* One block holds the arguments, their strings and the text. */
static void copy_details(struct slow_span *slow, const struct span *span)
{
    struct copier sizes = {0};

    copy_list(&sizes, span->key);
    copy_list(&sizes, span->arguments);
    size_t size = sizes.bytes + span->text.size;
    struct argument *block = size ? malloc(size) : NULL;
    slow->left_out = sizes.left_out + (block ? 0 : sizes.count);
    if (!block)
        return;
    struct copier copier = {block, .strings = (char *)(block + sizes.count)};
    copy_list(&copier, span->key);
    copy_list(&copier, span->arguments);
    slow->text = text_copy(&copier.strings, span->text);
    if (sizes.count) {
        block[sizes.count - 1].next = NULL;
        slow->arguments = block;
    }
}

static void free_details(struct slow_span *slow)
{
    free(slow->arguments ? slow->arguments : (void *)slow->text.data);
}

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
                                     .self = span->self,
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

size_t slowest_merge(const struct ranking *first, const struct ranking *second,
                     struct slow_span list[2 * MAX_SLOWEST])
{
    size_t count = first->count + second->count;

    for (size_t f = 0, s = 0; f + s < count; list++) {
        bool from_first = s == second->count || (f < first->count && first->spans[f].duration >=
                                                                         second->spans[s].duration);
        *list = from_first ? first->spans[f++] : second->spans[s++];
    }
    return count;
}

void slowest_free(struct ranking *ranking)
{
    for (size_t i = 0; i < ranking->count; i++)
        free_details(&ranking->spans[i]);
}
