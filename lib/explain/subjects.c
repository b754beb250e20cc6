/* The first reading: keeps the slowest instances of each name, and a random sample of the rest. */
#include "lib/explain/state.h"

#include <stdio.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_RANDOM 16384
#define MANY_SUBJECTS 16 /* which get a quarter of that each */
#define KEPT_SLOWEST ((size_t)1024)
#define MAX_BYTES (32 * MIB)

_Static_assert(KEPT_SLOWEST >= MAX_SLOWEST, "--slowest must be exact");

/* Unlike a random number, a hash gives the same answer for the same trace. */
static uint64_t hash_of(const struct pick *pick)
{
    uint64_t bits = (pick->begin + ((uint64_t)pick->tid << 40)) * UINT64_C(0x9e3779b97f4a7c15);

    return (bits ^ bits >> 32) * UINT64_C(0xbf58476d1ce4e5b9) >> 32;
}

static void push(struct survey *survey, struct pick **list, size_t *count, const struct pick *pick)
{
    struct pick *added = array_push(list, count, sizeof *pick);

    if (added)
        *added = *pick;
    survey->has_failed |= !added;
}

static void add_slow(struct survey *survey, struct pick_pool *pool, const struct pick *pick)
{
    push(survey, &pool->slowest, &pool->slowest_count, pick);
    if (pool->slowest_count < 2 * KEPT_SLOWEST)
        return;
    qsort(pool->slowest, pool->slowest_count, sizeof *pick, compare_picks);
    pool->bar = pool->slowest[KEPT_SLOWEST];
    pool->slowest_count = KEPT_SLOWEST;
}

static void halve(struct survey *survey, struct pick_pool *pool)
{
    size_t kept = 0;

    pool->bar.begin = pool->mask ? pool->bar.begin : UINT64_MAX;
    for (size_t i = 0; i < pool->random_count; i++) {
        if (!pool->mask && is_slower(&pool->random[i], &pool->bar))
            add_slow(survey, pool, &pool->random[i]);
        if (!(hash_of(&pool->random[i]) & (2 * pool->mask + 1)))
            pool->random[kept++] = pool->random[i];
    }
    pool->mask = 2 * pool->mask + 1;
    pool->random_count = kept;
}

NOINLINE static void add_random(struct survey *survey, struct pick_pool *pool,
                                const struct pick *pick)
{
    /* Only spans that all began at once can share a hash. */
    if (pool->random_count < MAX_RANDOM)
        push(survey, &pool->random, &pool->random_count, pick);
    survey->bytes += pool->mask ? 0 : 2 * sizeof *pick;
    survey->has_overflowed |= survey->bytes > MAX_BYTES && !survey->wanted_count;
    if (pool->random_count >=
            MAX_RANDOM / (table_count(&survey->subjects) > MANY_SUBJECTS ? 4 : 1) &&
        pool->mask < UINT32_MAX)
        halve(survey, pool);
}

static void pool_add(struct survey *survey, struct pick_pool *pool, const struct pick *pick)
{
    pool->count++;
    if (pool->mask && is_slower(pick, &pool->bar))
        add_slow(survey, pool, pick);
    if (!(hash_of(pick) & pool->mask))
        add_random(survey, pool, pick);
}

static uint64_t key_of(const struct label *label, struct text values)
{
    uint64_t key = label->hash + label->is_async;

    return values.size ? XXH3_64bits_withSeed(values.data, values.size, key) : key;
}

static bool is_asked_for(const struct survey *survey, struct text name)
{
    return !survey->span || text_matches(text_of(survey->span), name);
}

static void note_other_name(struct survey *survey, struct text name)
{
    struct nearest nearest = {.wanted = survey->span};
    char names[NEAREST_COUNT + 1][NAME_MAX_BYTES + 1] = {0};

    memcpy(names, survey->nearest, sizeof survey->nearest);
    text_copy(&(char *){names[NEAREST_COUNT]},
              (struct text){name.data, earlier(name.size, NAME_MAX_BYTES)});
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (*names[i] && (i == NEAREST_COUNT || strcmp(names[i], names[NEAREST_COUNT]) != 0))
            nearest_add(&nearest, names[i]);
    }
    for (size_t i = 0; i < NEAREST_COUNT && nearest.names[i]; i++)
        memcpy(survey->nearest[i], nearest.names[i], sizeof names[i]);
}

static bool is_wanted(const struct survey *survey, const struct span *span, uint64_t key)
{
    for (size_t i = 0; i < survey->wanted_count; i++) {
        if (survey->wanted[i] == key)
            return true;
    }
    return !survey->wanted_count && is_asked_for(survey, span->name);
}

NOINLINE static struct subject *get_subject(struct survey *survey, const struct span *span,
                                            uint64_t key)
{
    struct subject *subject = table_find(&survey->subjects, &key, sizeof key);
    size_t size = sizeof *subject + span->name.size + span->group.size + span->values.size;

    if (subject || !is_wanted(survey, span, key))
        return subject;
    survey->has_span = true;
    subject = calloc(1, size);
    if (subject)
        subject->key = key;
    if (!subject || !table_add(&survey->subjects, subject, &subject->key, sizeof key)) {
        survey->has_failed = true;
        free(subject);
        return NULL;
    }
    char *cursor = (char *)(subject + 1);
    subject->name = text_copy(&cursor, span->name);
    subject->group = text_copy(&cursor, span->group);
    subject->values = text_copy(&cursor, span->values);
    subject->is_async = span->label->is_async;
    subject->is_idle = span->label->is_idle;
    survey->bytes += size;
    survey->has_overflowed |= survey->bytes > MAX_BYTES;
    return subject;
}

/* A begin can be nudged by other nanoseconds than in the trace in which the caller saw it. */
static bool is_instance(const struct span_start *start, const struct span *span)
{
    return span->pid == start->pid && span->tid == start->tid &&
           later(span->begin, start->time) - earlier(span->begin, start->time) <= LEAD_IN;
}

static void on_measure(void *state, const struct span *span, bool counts)
{
    struct survey *survey = state;
    bool is_open = span->incomplete == NO_END && !span->is_leaked;

    survey->spans++;
    if ((!counts && !span->is_unselected) || (span->incomplete && !is_open) ||
        survey->has_overflowed)
        return;

    uint64_t key = key_of(span->label, span->values);
    size_t slot = cache_index(key, SUBJECT_CACHE_BITS);
    if (survey->cache[slot].key != key) {
        survey->cache[slot].key = key;
        survey->cache[slot].subject = get_subject(survey, span, key);
        if (!survey->has_span && survey->span)
            note_other_name(survey, span->name);
    }

    struct subject *subject = survey->cache[slot].subject;
    struct pick pick = {span_busy_time(span), span->duration, span->begin, span->pid, span->tid};
    if (!subject && counts && survey->filter->where.count &&
        span->duration >= survey->other_duration) {
        snprintf(survey->other_match, sizeof survey->other_match, "%.*s", (int)span->name.size,
                 span->name.data);
        survey->other_duration = span->duration + 1;
    }
    if (!subject)
        return;
    if (!is_open)
        pool_add(survey, &subject->all, &pick);
    if (survey->instance && !is_instance(survey->instance, span))
        return;
    if (counts && (is_open || survey->filter->where.count || survey->instance))
        pool_add(survey, is_open ? &subject->open : &subject->matching, &pick);
    if (counts && is_open)
        subject->longest_open = later(subject->longest_open, pick.busy);
}

/* Like a subject's cost, as far as a row can tell. */
static double cost_of_row(const struct survey *survey, const struct row *row)
{
    const struct histogram *durations = &row->durations;
    uint64_t tail = tail_size(durations->count, survey->findings->percentile);

    if (!durations->count || row->label->is_idle)
        return (double)row->longest_open;
    if (survey->filter->where.count)
        return (double)durations->max;
    return (double)(histogram_ranked(durations, durations->count - tail / 2) -
                    histogram_percentile(durations, 50)) *
           (double)tail * (durations->count >= MIN_COMPARED ? 1 : 1e-9);
}

static void want_costliest(struct survey *survey, const struct report *report)
{
    double costs[MAX_SUBJECTS_KEPT] = {0};

    for (size_t i = 0; i < report->row_count; i++) {
        const struct row *row = report->rows[i];
        double cost = cost_of_row(survey, row);
        size_t place = survey->wanted_count;

        if (!is_asked_for(survey, row->label->name))
            continue;
        for (size_t at = 0; survey->wanted_count == MAX_SUBJECTS_KEPT && at < COUNT_OF(costs); at++)
            place = costs[at] < (place < COUNT_OF(costs) ? costs[place] : cost) ? at : place;
        if (place == MAX_SUBJECTS_KEPT)
            continue;
        costs[place] = cost;
        survey->wanted[place] = key_of(row->label, row->values);
        survey->wanted_count += place == survey->wanted_count;
    }
}

static void on_finish(void *state, const struct report *report)
{
    struct survey *survey = state;
    struct nearest nearest = {0};
    struct string *problem = &survey->findings->problem;

    survey->findings->totals = *report->totals;
    survey->findings->stalls = report->stalls;
    deadlocks_copy(&survey->findings->deadlocks, report->deadlocks);
    if (survey->has_overflowed)
        want_costliest(survey, report);
    for (size_t i = 0; i < NEAREST_COUNT && *survey->nearest[i]; i++)
        nearest.names[i] = survey->nearest[i];
    if (!survey->has_span && nearest.names[0])
        *problem = string_format("no span is named '%.1000s'; the nearest are %.1000s",
                                 survey->span, nearest_list(&nearest).text);
    else
        *problem = *report->unknown_key.text ? report->unknown_key : report->unknown_name;
}

struct sink survey_sink(struct survey *survey)
{
    static const struct sink_ops ops = {
        .measure = on_measure, .finish = on_finish, .needs = NEEDS_BUSY_TIMES};

    return (struct sink){&ops, survey};
}

void survey_free(struct survey *survey)
{
    TABLE_EACH (&survey->subjects, struct subject, subject) {
        struct pick_pool *pools[] = {&subject->all, &subject->matching, &subject->open};

        for (size_t i = 0; i < COUNT_OF(pools); i++) {
            free(pools[i]->random);
            free(pools[i]->slowest);
        }
    }
    table_free(&survey->subjects);
}

void survey_restart(struct survey *survey)
{
    survey_free(survey);
    memset(survey->cache, 0, sizeof survey->cache);
    survey->spans = survey->bytes = 0;
    survey->has_overflowed = false;
}
