/* The slowest spans: of the trace, and for those who ask, of each costly row. */
#include "lib/base/array.h"
#include "lib/spans/builder.h"
#include "lib/stats/state.h"

#include <stdlib.h>

#define MAX_ARGUMENT_BYTES 8192 /* of one span */
#define MAX_RANKED_IN_ROW 20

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

/* With those in its chain. Takes NULL too. */
static void free_slow_span(struct slow_span *slow)
{
    for (struct slow_span *inner; slow; slow = inner) {
        inner = slow->inner;
        free(slow->arguments ? slow->arguments : (void *)slow->text.data);
        label_release(slow->label);
        label_release(slow->biggest_child.label);
        free(slow);
    }
}

struct ranking *ranking_new(size_t capacity)
{
    struct ranking *ranking = calloc(1, sizeof *ranking + capacity * sizeof(void *));

    if (ranking)
        ranking->capacity = capacity;
    return ranking;
}

void ranking_free(struct ranking *ranking)
{
    for (size_t i = 0; ranking && i < ranking->count; i++)
        free_slow_span(ranking->spans[i]);
    free(ranking);
}

static struct slow_span *copy_span(const struct span *span)
{
    struct slow_span *slow = malloc(sizeof *slow);

    if (!slow)
        return NULL;
    *slow = (struct slow_span){
        .label = label_hold(span->label),
        .begin = span->begin,
        .duration = span->duration,
        .location = span->location,
        .overhead = span->overhead,
        .self = span->self,
        .idle = span->idle,
        .pid = span->pid,
        .tid = span->tid,
        .biggest_child = {label_hold(span->biggest_child.label), span->biggest_child.duration},
        .is_on_stack = span->depth,
        .serial = span->serial,
        .root = span_lineage(span).root.serial};
    if (span->measured)
        slow->measured = *span->measured;
    copy_details(slow, span);
    return slow;
}

/* Keeps both ends of a chain that has grown too long, and the links that have arguments. */
static void shorten_chain(struct slow_span *head)
{
    struct slow_span *before = NULL;
    size_t count = 1;

    for (struct slow_span *link = head; link->inner; link = link->inner, count++) {
        if (!before && link->inner->inner && !link->inner->arguments && !link->inner->text.size)
            before = link;
    }
    if (count <= MAX_CHAIN_LINKS)
        return;
    before = before ? before : head;

    struct slow_span *dropped = before->inner;
    before->inner = dropped->inner;
    before->inner->skips_levels = true;
    dropped->inner = NULL;
    free_slow_span(dropped);
}

/* Or one stall under many levels of spans would take every place. */
static void take_inner(struct ranking *ranking, struct slow_span *outer)
{
    for (size_t i = 0; i < ranking->count; i++) {
        struct slow_span *inner = ranking->spans[i];

        if (slow_busy_time(inner) < slow_busy_time(outer) / 2)
            return;
        if (!slow_encloses(outer, inner))
            continue;
        memmove(ranking->spans + i, ranking->spans + i + 1,
                (--ranking->count - i) * sizeof(void *));
        outer->inner = inner;
        outer->sender = inner->sender;
        shorten_chain(outer);
        return;
    }
}

NOINLINE void ranking_add(struct ranking *ranking, const struct span *span, bool chains)
{
    struct slow_span **slowest = ranking->spans;
    struct slow_span *slow = copy_span(span);

    if (!slow)
        return;
    if (chains && span->biggest_child.label)
        take_inner(ranking, slow);
    if (ranking->count == ranking->capacity)
        free_slow_span(slowest[--ranking->count]);

    size_t at = ranking->count++;
    for (; at > 0 && slow_busy_time(slowest[at - 1]) < span_busy_time(span); at--)
        slowest[at] = slowest[at - 1];
    slowest[at] = slow;
    if (ranking->count == ranking->capacity)
        ranking->slow_enough = slow_busy_time(slowest[ranking->count - 1]) + 1;
}

void ranking_note_flow(struct ranking *ranking, const struct flow_point *from,
                       const struct flow_point *to)
{
    for (size_t i = 0; i < ranking->count; i++) {
        struct slow_span *slow = ranking->spans[i];

        if (to->time - slow->begin <= slow->duration && slow->tid == to->tid &&
            slow->pid == to->pid && (!slow->sender.time || from->time < slow->sender.time))
            slow->sender = *from;
    }
}

void unrank_row(struct stats *stats, struct row *row)
{
    if (!row->ranking)
        return;
    ranking_free(row->ranking);
    row->ranking = NULL;
    stats->ranked_rows--;
}

static void unrank_cheaper_half(struct stats *stats)
{
    uint64_t totals[2 * MAX_RANKED_ROWS];
    size_t count = 0;

    for (size_t i = 0; i < stats->row_count; i++) {
        if (stats->rows[i]->ranking && count < COUNT_OF(totals))
            totals[count++] = stats->rows[i]->total;
    }

    uint64_t median = count ? array_select(totals, count, count / 2) : 0;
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
        if (stats->ranked_rows >= 2 * (size_t)MAX_RANKED_ROWS)
            unrank_cheaper_half(stats);
        row->ranking = ranking_new(earlier(incidents_wanted(stats->filter), MAX_RANKED_IN_ROW));
        row->unranked_max = row->durations.max;
        stats->ranked_rows += row->ranking != NULL;
    }
    if (row->ranking && span_busy_time(span) >= row->ranking->slow_enough)
        ranking_add(row->ranking, span, false);
}
