#include "lib/explain/culprits.h"

#include <errno.h>
#include <math.h>

#define MAX_CULPRITS 3  /* of one cause */
#define NEGLIGIBLE 0.05 /* a share of a cause below this goes to its largest culprit */
#define SAMPLED_ALL 0.7 /* of a time, which samples may fall short of by chance */
#define OTHER_CAUSE 0   /* the account of `other_cause`; those of the rest are their cells */

struct blaming {
    struct evidence *evidence;
    struct suspect_sums sums;
    const struct cell *only; /* for an instance outside the tail, or NULL */
    double weight;
};

static void add_piece(void *context, const struct piece *piece)
{
    struct blaming *job = context;

    for (enum time_state state = 0; state < TIME_IDLE; state++) {
        const struct cell *cell =
            piece->own[state] ? evidence_find_cell(job->evidence, piece, state) : NULL;

        while (cell && cell->moved_to && !job->only)
            cell = cell->moved_to;
        if (cell && (!job->only || cell == job->only))
            suspects_add(&job->sums, job->only ? OTHER_CAUSE : (uintptr_t)cell, piece, state,
                         job->weight);
    }
}

static void add_samples(struct blaming *job, struct walk *walk,
                        const struct explanation *explanation)
{
    const struct span_samples *samples = &job->evidence->samples;
    const struct span_sample *end = samples->list + samples->count;
    const struct cell *other = explanation->also_slow.count
                                   ? evidence_cell(job->evidence, &explanation->other_cause)
                                   : NULL;
    double weights[RANK_LOW + 1] = {0};

    for (const struct span_sample *sample = samples->list; sample < end; sample++)
        weights[sample->rank] += sample->weight;
    for (const struct span_sample *sample = samples->list; sample < end; sample++) {
        bool is_compared = sample->rank == RANK_TAIL || sample->rank == RANK_TYPICAL;

        job->only = is_compared ? NULL : sample->slow_in;
        if (!is_compared && (!other || job->only != other))
            continue;
        job->weight = sample->weight * sample->scale /
                      (is_compared ? weights[sample->rank] : other->others) *
                      (sample->rank == RANK_TYPICAL ? -1 : 1);
        legs_find(walk, sample->node);
        path_find(walk);
        pieces_visit(walk, add_piece, job);
    }
}

/* Samples say what ran on a CPU, but only without the scheduler's times also how much. */
static void scale_times(const struct tail_cause *cause, double *times, size_t count)
{
    double whole = (double)cause->ns, sum = 0;

    for (size_t i = 0; i < count; i++)
        sum += times[i];
    for (size_t i = 0; i < count && sum > whole; i++)
        times[i] *= whole / sum;
    if (sum < whole && (cause->state == TIME_CPU || whole - sum < NEGLIGIBLE * whole ||
                        (cause->state == TIME_UNKNOWN && sum > SAMPLED_ALL * whole)))
        times[0] += whole - sum;
}

static void split_cause(struct blaming *job, struct explanation *explanation, size_t index)
{
    struct store *store = job->evidence->store;
    const struct tail_cause whole = explanation->causes[index];
    struct suspects suspects =
        suspects_of(&job->sums, (uintptr_t)evidence_cell(job->evidence, &whole));
    const struct culprit *culprits[MAX_CULPRITS];
    double times[MAX_CULPRITS];
    size_t count = 0;

    while (count < MAX_CULPRITS &&
           (culprits[count] = culprit_take(store, suspects, &times[count])) &&
           (times[count] >= NEGLIGIBLE * (double)whole.ns || whole.state == TIME_CPU))
        count++;
    if (count)
        scale_times(&whole, times, count);
    for (size_t i = 0; i < count; i++) {
        struct tail_cause part = whole, *rest = &explanation->causes[index];

        part.culprit = culprits[i];
        part.state = part.culprit->blame.kind == BLAME_CODE ? TIME_CPU : part.state;
        part.ns = llround(times[i]) + MAX_CULPRITS >= rest->ns ? rest->ns : llround(times[i]);
        /* Which instances each part leads is not known. */
        part.leads = 2 * part.ns > whole.ns ? whole.leads : 0;
        rest->ns -= part.ns;
        rest->leads = 2 * rest->ns > whole.ns ? whole.leads : 0;

        bool is_last = !rest->ns;
        struct tail_cause *place =
            is_last ? rest : ARRAY_PUSH(explanation->causes, explanation->cause_count);
        if (place)
            *place = part;
        else
            store->error = -ENOMEM;
        if (is_last)
            return;
    }
}

void causes_blame(struct evidence *evidence, struct walk *walk, struct explanation *explanation)
{
    struct blaming job = {evidence, .sums.store = evidence->store};
    struct tail_cause *other = &explanation->other_cause;
    double time;

    if (!evidence->store->detail_count || !explanation->cause_count)
        return;
    add_samples(&job, walk, explanation);
    for (size_t i = 0, count = explanation->cause_count; i < count; i++) {
        if (explanation->causes[i].ns > 0)
            split_cause(&job, explanation, i);
    }
    causes_sort(explanation);
    other->culprit = culprit_take(evidence->store, suspects_of(&job.sums, OTHER_CAUSE), &time);
    if (2 * time < (double)other->ns || other->state == TIME_UNKNOWN)
        other->culprit = NULL;
    suspects_free(&job.sums);
}
