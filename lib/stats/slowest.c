/* The slowest spans: of the trace, and for those who ask, of each costly row. */
#include "lib/base/array.h"
#include "lib/stats/state.h"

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
        size_t bytes = sizeof *list + list->key.size + list->value.string.size;

        if (copier->bytes + bytes > MAX_ARGUMENT_BYTES) {
            copier->left_out++;
            continue;
        }
        if (copier->block) {
            struct argument *copy = &copier->block[copier->count];

            *copy = *list;
            copy->next = copy + 1;
            copy->key = text_copy(&copier->strings, list->key);
            copy->value.string = text_copy(&copier->strings, list->value.string);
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

static void clear_slow_span(struct slow_span *slow)
{
    free(slow->arguments ? slow->arguments : (void *)slow->text.data);
    label_release(slow->label);
    label_release(slow->biggest_child.label);
}

NOINLINE void ranking_add(struct ranking *ranking, const struct span *span)
{
    struct slow_span *slowest = ranking->spans;
    size_t at = ranking->count;

    if (at == MAX_SLOWEST)
        clear_slow_span(&slowest[--at]);
    ranking->count = at + 1;
    for (; at > 0 && slowest[at - 1].duration < span->duration; at--)
        slowest[at] = slowest[at - 1];
    slowest[at] = (struct slow_span){
        .label = label_hold(span->label),
        .begin = span->begin,
        .duration = span->duration,
        .location = span->location,
        .overhead = span->overhead,
        .self = span->self,
        .pid = span->pid,
        .tid = span->tid,
        .biggest_child = {label_hold(span->biggest_child.label), span->biggest_child.duration}};
    if (span->measured)
        slowest[at].measured = *span->measured;
    copy_details(&slowest[at], span);
    if (ranking->count == MAX_SLOWEST)
        ranking->slow_enough = slowest[MAX_SLOWEST - 1].duration + 1;
}

size_t rankings_merge(const struct ranking *first, const struct ranking *second,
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

void ranking_clear(struct ranking *ranking)
{
    for (size_t i = 0; i < ranking->count; i++)
        clear_slow_span(&ranking->spans[i]);
}

void unrank_row(struct stats *stats, struct row *row)
{
    if (!row->ranking)
        return;
    ranking_clear(row->ranking);
    free(row->ranking);
    row->ranking = NULL;
    stats->ranked_rows--;
}

static void unrank_cheaper_half(struct stats *stats)
{
    uint64_t totals[2 * MAX_RANKED_ROWS];
    size_t count = 0;

    for (size_t i = 0; i < stats->row_count; i++) {
        if (stats->rows[i]->ranking)
            totals[count++] = stats->rows[i]->total;
    }

    uint64_t median = array_select(totals, count, count / 2);
    /* Rows that tie with the median go only as far as needed. */
    for (int takes_ties = 0; takes_ties < 2; takes_ties++) {
        for (size_t i = 0; i < stats->row_count && stats->ranked_rows > MAX_RANKED_ROWS; i++) {
            if (stats->rows[i]->total < median + takes_ties)
                unrank_row(stats, stats->rows[i]);
        }
    }
}

NOINLINE void rank_in_row(struct stats *stats, struct row *row, const struct span *span)
{
    if (!row->ranking) {
        if (stats->ranked_rows == 2 * (size_t)MAX_RANKED_ROWS)
            unrank_cheaper_half(stats);
        row->ranking = calloc(1, sizeof *row->ranking);
        row->unranked_max = row->durations.max;
        stats->ranked_rows += row->ranking != NULL;
    }
    if (row->ranking && span->duration >= row->ranking->slow_enough)
        ranking_add(row->ranking, span);
}
