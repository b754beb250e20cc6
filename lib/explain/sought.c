/*
 * The steps of single spans that the caller names. They have a store of their own, so that asking
 * for them changes nothing in the explanations.
 */
#include "lib/explain/state.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_WALKED_SPANS 1e6 /* by estimate; about a second's work */
#define MAX_STEPS 20000

bool sought_keep(struct sought_job *job, uint64_t spans)
{
    struct findings *findings = job->store.findings;
    double density = (double)spans / (double)(findings->totals.end - findings->totals.start + 1);
    double left = MAX_WALKED_SPANS;

    findings->sought = calloc(job->count + 1, sizeof *findings->sought);
    job->nodes = calloc(job->count + 1, sizeof *job->nodes);
    if (!findings->sought || !job->nodes)
        return false;
    findings->sought_count = job->count;
    for (size_t i = 0; i < job->count; i++) {
        const struct slow_span *span = job->spans[i];
        double cost = density * (double)span->duration;

        job->nodes[i] = cost > left ? NONE : 0;
        if (cost > left)
            continue;
        left -= cost;
        store_keep(&job->store, span->begin, span->begin + span->duration + LEAD_IN);
    }
    job->store.keeps_states = true;
    return true;
}

static uint32_t find_node(struct store *store, const struct slow_span *span)
{
    const struct label *label = span->label;
    struct pick pick = {0, span->duration, span->begin, span->pid, span->tid};

    return store_find_pick(store, &pick,
                           store_name(store, label->name, label->group, label->is_async));
}

int sought_list(struct sought_job *job, struct walk *walk, const struct observer *observer)
{
    struct store *store = walk->store = &job->store;
    uint64_t start = store->findings->totals.start;
    size_t steps = 0;

    for (size_t i = 0; i < job->count; i++)
        job->nodes[i] = job->nodes[i] == NONE ? NONE : find_node(store, job->spans[i]);
    for (int is_learning = store->link_count > 0; is_learning >= 0; is_learning--) {
        walk->is_learning = is_learning;
        for (size_t i = 0; i < job->count && steps < MAX_STEPS && !store_error(store); i++) {
            struct instance *instance = &store->findings->sought[i];

            if (job->nodes[i] == NONE)
                continue;
            if (!observer_progress(observer, 1))
                return -ECANCELED;
            legs_find(walk, job->nodes[i]);
            path_find(walk);
            if (is_learning || store_error(store))
                continue;
            instance->start = later(job->spans[i]->begin, start) - start;
            instance->duration = job->spans[i]->duration;
            steps_list(walk, instance);
            steps += instance->step_count;
        }
    }
    return 0;
}

void sought_free(struct sought_job *job)
{
    store_free(&job->store);
    free(job->nodes);
}
