#include "lib/writers/rankings.h"

#include "lib/base/row_key.h"
#include "lib/writers/timeline.h"

#include <stdlib.h>

#define MAX_RANKED_NAMES 1000
#define MAX_ARGUMENT_BYTES 8192 /* of one span */

/* The arguments are visited twice: first to size the copy, with `kept` NULL, and then to fill it.
 */
struct copier {
    struct kept_span *kept;
    char *cursor;
    size_t bytes;
    uint32_t count, left_out;
};

static void copy_argument(void *context, const struct argument *argument)
{
    struct copier *copier = context;
    size_t bytes = sizeof *argument + argument->key.size + argument->string.size;

    if (copier->bytes + bytes > MAX_ARGUMENT_BYTES) {
        copier->left_out++;
        return;
    }
    if (copier->kept) {
        struct argument *copy = &copier->kept->arguments[copier->count];

        *copy = *argument;
        copy->next = NULL;
        copy->key = text_copy(&copier->cursor, argument->key);
        copy->string = text_copy(&copier->cursor, argument->string);
    }
    copier->bytes += bytes;
    copier->count++;
}

static struct kept_span *keep(const struct span *span)
{
    struct copier sizes = {0};

    timeline_arguments(span, copy_argument, &sizes);

    struct kept_span *kept =
        malloc(sizeof *kept + sizes.bytes + span->name.size + span->group.size);
    if (!kept)
        return NULL;
    struct copier copier = {kept, .cursor = (char *)(kept->arguments + sizes.count)};
    *kept = (struct kept_span){.begin = span->begin,
                               .duration = span->duration,
                               .self = span->self,
                               .pid = span->pid,
                               .tid = span->tid,
                               .argument_count = sizes.count,
                               .left_out = sizes.left_out};
    kept->name = text_copy(&copier.cursor, span->name);
    kept->group = text_copy(&copier.cursor, span->group);
    timeline_arguments(span, copy_argument, &copier);
    return kept;
}

static bool outranks(const struct span *span, const struct kept_span *kept)
{
    return !kept || span->duration > kept->duration;
}

static bool rank(struct ranking *ranking, const struct span *span)
{
    size_t at = MAX_SLOWEST - 1;

    if (!outranks(span, ranking->spans[at]))
        return true;
    struct kept_span *kept = keep(span);
    if (!kept)
        return false;
    free(ranking->spans[at]);
    for (; at > 0 && outranks(span, ranking->spans[at - 1]); at--)
        ranking->spans[at] = ranking->spans[at - 1];
    ranking->spans[at] = kept;
    return true;
}

bool rankings_add(struct rankings *rankings, const struct span *span)
{
    char buffer[ROW_KEY_SIZE];
    struct text key = row_key(span->name, span->group, buffer);
    struct ranking *ranking = table_find(&rankings->by_name, key.data, key.size);

    if (!ranking && table_count(&rankings->by_name) < MAX_RANKED_NAMES) {
        ranking = table_add_new(&rankings->by_name, sizeof *ranking, key.data, key.size);
        if (!ranking)
            return false;
    }
    return rank(&rankings->overall, span) && (!ranking || rank(ranking, span));
}

const struct ranking *rankings_of(const struct rankings *rankings, const struct row *row)
{
    char buffer[ROW_KEY_SIZE];
    struct text key = row_key(row->name, row->group, buffer);

    return table_find(&rankings->by_name, key.data, key.size);
}

static void free_spans(struct ranking *ranking)
{
    for (size_t i = 0; i < MAX_SLOWEST; i++)
        free(ranking->spans[i]);
}

void rankings_free(struct rankings *rankings)
{
    free_spans(&rankings->overall);
    TABLE_EACH (&rankings->by_name, struct ranking, ranking)
        free_spans(ranking);
    table_free(&rankings->by_name);
}
