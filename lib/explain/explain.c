/* Chooses what to explain, and runs the steps that state.h lists. */
#include "lib/explain/culprits.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#define MAX_EXAMINED 8
#define MAX_UNASKED 3        /* explanations, when no span was named */
#define STORED_SPANS 200000. /* about as many as take a quarter of a second */

/* One subject on its way to an explanation. */
struct inquiry {
    const struct subject *subject;
    struct evidence evidence;
    size_t listed;    /* how many of the slowest are shown step by step */
    size_t extracted; /* and how many a timeline has */
    uint64_t tail;    /* its size, or 0 if the tail is those that are listed */
};

struct job {
    const struct question *question;
    struct findings *findings;
    struct survey survey;
    struct store store;
    struct walk walk;
    struct sought_job sought;
    struct inquiry inquiries[MAX_EXAMINED];
    size_t count;
};

static bool chooses_instances(const struct job *job)
{
    return job->question->filter->where.count || job->question->instance;
}

/* Of the instances that the question is about. Open ones will do if it is about no others. */
static const struct pick_pool *pool_of(const struct job *job, const struct subject *subject)
{
    const struct pick_pool *pool = chooses_instances(job) ? &subject->matching : &subject->all;

    return pool->count ? pool : &subject->open;
}

/* What its tail takes beyond typical instances. A few matches of --where go by the slowest. */
static double cost_of(struct job *job, const struct subject *subject)
{
    const struct pick_pool *pool = pool_of(job, subject);
    uint64_t tail = tail_size(pool->count, job->findings->percentile);
    struct span_samples samples;
    double cost = 0;

    job->survey.has_failed |= !samples_draw(&samples, pool);
    if (samples.count) {
        samples_rank(&samples, tail);
        cost = ((double)samples_population(&samples, RANK_TAIL).mean -
                (double)samples_population(&samples, RANK_TYPICAL).mean) *
               (double)tail;
        if (chooses_instances(job) || pool->count < MIN_COMPARED)
            cost = (double)samples.list[0].pick.busy * (chooses_instances(job) ? 1 : 1e-18);
    }
    free(samples.list);
    return cost;
}

static void choose_subjects(struct job *job)
{
    const struct question *question = job->question;
    size_t most =
        chooses_instances(job) && (!question->span || question->instance) ? 1 : MAX_EXAMINED;

    TABLE_EACH (&job->survey.subjects, struct subject, subject) {
        size_t at = job->count;

        if (!pool_of(job, subject)->count)
            continue;
        subject->cost = cost_of(job, subject);
        for (; at && job->inquiries[at - 1].subject->cost < subject->cost; at--) {
            if (at < most)
                job->inquiries[at] = job->inquiries[at - 1];
        }
        if (at < most)
            job->inquiries[at] = (struct inquiry){subject, .evidence.store = &job->store};
        job->count += job->count < most;
    }
    /* Those with too few instances would not be told, and one of them may hold the whole trace. */
    while (!question->span && job->count > 1 &&
           pool_of(job, job->inquiries[0].subject)->count >= MIN_COMPARED &&
           pool_of(job, job->inquiries[job->count - 1].subject)->count < MIN_COMPARED)
        job->count--;
}

/* Makes the chosen instances the tail, in front of the others that they are compared with. */
static bool put_in_front(struct span_samples *others, const struct span_samples *chosen)
{
    struct span_sample *list = calloc(chosen->count + others->count, sizeof *list);
    size_t count = 0;

    for (; list && count < chosen->count; count++)
        list[count] = (struct span_sample){chosen->list[count].pick, 1, 1, .rank = RANK_TAIL};
    for (size_t i = 0; list && i < others->count; i++) {
        if (others->list[i].rank == RANK_TYPICAL ||
            !bsearch(&others->list[i], chosen->list, chosen->count, sizeof *list, compare_picks))
            list[count++] = others->list[i];
    }
    free(others->list);
    *others = (struct span_samples){list, count};
    return list;
}

static bool draw_samples(struct job *job, struct inquiry *inquiry, struct explanation *explanation)
{
    const struct subject *subject = inquiry->subject;
    const struct pick_pool *pool = pool_of(job, subject);
    const struct totals *totals = &job->findings->totals;
    struct span_samples *samples = &inquiry->evidence.samples, chosen = {0};
    size_t slowest = job->question->filter->view.slowest;
    bool is_few = pool->count < MIN_COMPARED || pool == &subject->open;
    const struct pick_pool *compared = is_few ? &subject->all : pool;
    /* All that overlaps a sample is stored, on any thread. */
    double time = (double)(totals->end - totals->start) * STORED_SPANS / (double)job->survey.spans /
                  (double)job->count;

    inquiry->tail = slowest || (is_few && chooses_instances(job))
                        ? 0
                        : tail_size(pool->count, job->findings->percentile);
    inquiry->listed = earlier(slowest
                                  ?: inquiry->tail ? chooses_instances(job)
                                                   : MIN_COMPARED,
                              pool->count);
    inquiry->extracted = !job->question->wants_chosen ? 0 : inquiry->listed ?: earlier(DEFAULT_SLOWEST, inquiry->tail);
    explanation->finding = !inquiry->tail ? FOUND_INSTANCES : is_few ? FOUND_TOO_FEW : FOUND_CAUSES;
    explanation->count = inquiry->tail ? pool->count : later(compared->count, pool->count);
    if (!samples_draw(samples, inquiry->tail ? pool : compared))
        return false;
    samples->count = inquiry->tail || compared->count >= 3 ? samples->count : 0;
    samples_rank(samples, inquiry->tail);
    samples_thin(samples, job->survey.spans <= STORED_SPANS ? INFINITY : time,
                 inquiry->tail ? later(inquiry->listed, inquiry->extracted) : 0);
    if (inquiry->tail)
        return true;

    bool is_drawn = samples_draw(&chosen, pool);
    if (is_drawn)
        samples_rank(&chosen, 0);
    chosen.count = inquiry->listed;
    is_drawn = is_drawn && put_in_front(samples, &chosen);
    free(chosen.list);
    return is_drawn;
}

static void walk_sample(struct job *job, const struct span_sample *sample)
{
    legs_find(&job->walk, sample->node);
    path_find(&job->walk);
}

static void show_instances(struct job *job, const struct inquiry *inquiry,
                           struct explanation *explanation)
{
    const struct span_samples *samples = &inquiry->evidence.samples;
    uint64_t start = job->findings->totals.start;

    for (size_t i = 0; i < earlier(inquiry->listed, samples->count); i++) {
        const struct pick *pick = &samples->list[i].pick;
        struct instance *instance = ARRAY_PUSH(explanation->instances, explanation->instance_count);

        if (!instance) {
            job->store.error = -ENOMEM;
            return;
        }
        *instance = (struct instance){.start = later(pick->begin, start) - start,
                                      .duration = pick->duration};
        walk_sample(job, &samples->list[i]);
        if (!store_error(&job->store))
            steps_list(&job->walk, instance);
    }
}

static void compare(struct job *job, struct inquiry *inquiry, struct explanation *explanation)
{
    struct evidence *evidence = &inquiry->evidence;
    struct span_samples *samples = &evidence->samples;

    /* Idle time on other threads shows only now, and may have changed the order. */
    if (inquiry->tail)
        samples_rank(samples, inquiry->tail);
    explanation->tail = samples_population(samples, RANK_TAIL);
    explanation->tail.count = inquiry->tail ?: explanation->tail.count;
    explanation->typical = samples_population(samples, RANK_TYPICAL);
    if (explanation->finding == FOUND_TOO_FEW || !samples->count || store_error(&job->store))
        return;

    bool is_marked = explanation->count >= MIN_COMPARED &&
                     samples->list[samples->count - 1].rank != RANK_TAIL &&
                     marks_find(evidence, explanation);
    causes_find(evidence, explanation);
    if (inquiry->tail && !causes_are_real(evidence, explanation, is_marked)) {
        explanation->finding = FOUND_NOISE;
        if (explanation->cause_count)
            explanation->widest = explanation->causes[0];
        explanation->cause_count = explanation->mark_count = explanation->also_slow.count = 0;
    }
    causes_blame(evidence, &job->walk, explanation);
    if (job->question->wants_pictures)
        flames_find(&job->walk, samples, explanation);
}

static int examine(struct job *job, struct inquiry *inquiry, struct explanation *explanation)
{
    const struct subject *subject = inquiry->subject;
    struct span_samples *samples = &inquiry->evidence.samples;
    size_t found = 0;

    explanation->name = store_name(&job->store, subject->name, subject->group, subject->is_async);
    if (inquiry->tail && pool_of(job, subject) != &subject->open) {
        explanation->open_count = subject->open.count;
        explanation->longest_open = subject->longest_open;
    }
    for (size_t i = 0; i < samples->count; i++) {
        samples->list[found] = samples->list[i];
        samples->list[found].number = (uint32_t)found;
        samples->list[found].node =
            store_find_pick(&job->store, &samples->list[i].pick, explanation->name);
        found += samples->list[found].node != NONE;
    }
    samples->count = found;
    for (int is_learning = job->store.link_count > 0; is_learning >= 0; is_learning--) {
        job->walk.is_learning = is_learning;
        for (size_t i = 0; i < samples->count && !store_error(&job->store); i++) {
            if (!observer_progress(job->question->observer, 1))
                return -ECANCELED;
            walk_sample(job, &samples->list[i]);
            if (!is_learning)
                evidence_add(&inquiry->evidence, &job->walk, &samples->list[i]);
        }
    }
    compare(job, inquiry, explanation);
    show_instances(job, inquiry, explanation);
    evidence_trim(&inquiry->evidence);
    return 0;
}

static bool lies_inside(const struct findings *findings, const struct explanation *inner,
                        const struct explanation *outer)
{
    TABLE_EACH (&findings->paths, const struct name_path, path) {
        const struct name_path *root = path;

        while (path->name == inner->name && root->parent)
            root = root->parent;
        if (root != path && root->name == outer->name && inner->name != outer->name)
            return true;
    }
    return false;
}

/* With no span named, a tail is worth telling if it is real, costly, and no part of another's. */
static bool is_worth_telling(const struct job *job, size_t index)
{
    const struct findings *findings = job->findings;
    const struct explanation *own = &findings->list[index];

    for (size_t i = 0; i < findings->count; i++) {
        const struct explanation *other = &findings->list[i];
        double cost = job->inquiries[index].subject->cost, others = job->inquiries[i].subject->cost;
        bool is_inside = lies_inside(findings, own, other);

        if (other->finding > own->finding || i == index)
            continue;
        if (other->finding < own->finding || 20 * cost < others ||
            (is_inside && (lies_inside(findings, other, own) ? i < index : 20 * others >= cost)))
            return false;
    }
    return true;
}

static void explanation_free(struct explanation *explanation)
{
    for (size_t i = 0; i < explanation->instance_count; i++)
        instance_free(&explanation->instances[i]);
    flames_free(explanation->flames);
    free(explanation->instances);
    free(explanation->causes);
    free((char *)explanation->values.data);
}

static void extract(struct job *job, const struct inquiry *inquiry)
{
    const struct span_samples *samples = &inquiry->evidence.samples;
    struct findings *findings = job->findings;

    for (size_t i = 0; i < earlier(inquiry->extracted, samples->count); i++) {
        const struct pick *pick = &samples->list[i].pick;
        uint64_t from = later(pick->begin, findings->totals.start) - findings->totals.start;

        findings->from = findings->until ? earlier(findings->from, from) : from;
        findings->until = later(findings->until, from + pick->duration + 1);
        legs_find(&job->walk, samples->list[i].node);
        legs_choose(&job->walk);
    }
}

static void keep_the_telling(struct job *job)
{
    struct findings *findings = job->findings;
    bool is_kept[MAX_EXAMINED] = {0};
    size_t kept = 0;

    for (size_t i = 0; i < findings->count; i++)
        is_kept[i] = job->question->span || is_worth_telling(job, i);
    is_kept[0] |= !memchr(is_kept, true, findings->count);
    for (size_t i = 0; i < findings->count; i++) {
        if (is_kept[i] &&
            (job->question->span || kept < (findings->filter->view.slowest ? 1 : MAX_UNASKED))) {
            extract(job, &job->inquiries[i]);
            findings->list[kept++] = findings->list[i];
        } else {
            explanation_free(&findings->list[i]);
        }
    }
    findings->count = kept;
}

static int read_into(struct job *job, const struct filter *filter, const struct sink *sinks,
                     size_t count)
{
    return job->question->read(
        job->question->context,
        &(struct pipeline_setup){filter, sinks, .sink_count = count,
                                 .needs_only_totals = filter != job->question->filter});
}

static int take_survey(struct job *job)
{
    struct sink sink = survey_sink(&job->survey);
    int error = read_into(job, job->question->filter, &sink, 1);

    if (!error && job->survey.has_overflowed && job->survey.wanted_count) {
        survey_restart(&job->survey);
        error = read_into(job, job->question->filter, &sink, 1);
    }
    if (!error && !*job->findings->problem.text)
        choose_subjects(job);
    if (!error && !job->count && !*job->findings->problem.text && *job->survey.other_match)
        job->findings->problem = string_format(
            "no '%.255s' matches --where, which asks about a span itself or one around it on its "
            "thread. A '%s' does: explain that instead",
            job->question->span, job->survey.other_match);
    return error;
}

static bool prepare(struct job *job)
{
    struct findings *findings = job->findings;

    findings->list = calloc(job->count, sizeof *findings->list);
    for (; findings->list && findings->count < job->count; findings->count++) {
        struct inquiry *inquiry = &job->inquiries[findings->count];
        struct explanation *explanation = &findings->list[findings->count];
        const struct span_samples *samples = &inquiry->evidence.samples;
        char *values = draw_samples(job, inquiry, explanation)
                           ? malloc(inquiry->subject->values.size + 1)
                           : NULL;

        if (!values)
            return false;
        explanation->values = (struct text){values, inquiry->subject->values.size};
        text_copy(&values, inquiry->subject->values);
        for (size_t i = 0; i < samples->count; i++) {
            const struct pick *pick = &samples->list[i].pick;

            store_keep(&job->store, pick->begin, pick->begin + pick->duration + LEAD_IN);
        }
    }
    return findings->list && !job->survey.has_failed &&
           (!job->sought.count || sought_keep(&job->sought, job->survey.spans));
}

static int run(struct job *job)
{
    const struct filter *asked = job->question->filter;
    /* The spans that an instance waited for need not match what chose the instance. */
    struct filter filter = {.exclude = asked->exclude,
                            .pids = asked->pids,
                            .pid_count = asked->pid_count,
                            .idle = asked->idle};
    int error = take_survey(job);

    if (error || !job->count)
        return error;
    if (!prepare(job))
        return observer_out_of_memory(job->question->observer);

    struct sink sinks[] = {details_sink(&job->store), store_sink(&job->store), {0}, {0}};
    if (job->sought.count) {
        sinks[2] = details_sink(&job->sought.store);
        sinks[3] = store_sink(&job->sought.store);
    }
    error = read_into(job, &filter, sinks, job->sought.count ? 4 : 2);
    for (size_t i = 0; i < job->count && !error; i++)
        error = examine(job, &job->inquiries[i], &job->findings->list[i]);
    if (!error && !store_error(&job->store))
        keep_the_telling(job);
    if (!error && job->sought.count)
        error = sought_list(&job->sought, &job->walk, job->question->observer);
    if (error)
        return error;
    error = store_error(&job->store) ?: store_error(&job->sought.store);
    if (!error)
        return 0;
    if (error == -ENOMEM)
        return observer_out_of_memory(job->question->observer);
    observer_error(job->question->observer,
                   "cannot use a temporary file: %s; set TMPDIR to a folder with room",
                   strerror(-error));
    return error;
}

int explain(const struct question *question, struct findings *findings)
{
    const struct percentiles *percentiles = &question->filter->view.percentiles;
    struct job *job = calloc(1, sizeof *job);

    *findings = (struct findings){.filter = question->filter, .percentile = P99};
    if (percentiles->count)
        findings->percentile = percentiles->list[percentiles->count - 1];
    if (!job)
        return observer_out_of_memory(question->observer);
    job->question = question;
    job->findings = job->survey.findings = job->store.findings = findings;
    job->survey.filter = question->filter;
    job->survey.span = question->span;
    job->survey.instance = question->instance;
    job->walk.store = &job->store;
    job->store.keeps_states = question->wants_pictures;
    job->sought.spans = question->sought;
    job->sought.count = question->sought_count;
    job->sought.store.findings = findings;

    int error = run(job);
    for (size_t i = 0; i < job->count; i++)
        evidence_free(&job->inquiries[i].evidence);
    walk_free(&job->walk);
    store_free(&job->store);
    sought_free(&job->sought);
    survey_free(&job->survey);
    free(job);
    return error;
}

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++)
        explanation_free(&findings->list[i]);
    free(findings->list);
    for (size_t i = 0; i < findings->sought_count; i++)
        instance_free(&findings->sought[i]);
    free(findings->sought);
    table_free(&findings->chosen);
    table_free(&findings->names);
    table_free(&findings->paths);
    table_free(&findings->threads);
    table_free(&findings->detail_names);
    table_free(&findings->call_paths);
    deadlocks_clear(&findings->deadlocks);
    for (struct culprit *culprit; (culprit = findings->culprits); free(culprit))
        findings->culprits = culprit->next_owned;
}
