/*
 * Finds what the slow instances have in common, and the others lack: a value or a range of an
 * argument, a thread, a process, or a stretch of time. Each key's best condition must pass Fisher's
 * exact test, with a risk that is shared out over all that were tried.
 */
#include "lib/explain/state.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define RISK 0.005
#define MAX_ARGUMENT_MARKS (MAX_MARKS - 2)

/* The samples that meet a condition. Index 1 is for the slow ones, or for the tail. */
struct meeting {
    double count[2], weight[2];
    double tail_weight[2];
    double tail_time; /* beyond the typical */
};

struct candidate {
    struct meeting meeting;
    double score;
    char relation;
    const struct sample_fact *fact,
        *beyond; /* the last that meets it, and the first that does not */
    bool is_significant;
};

struct mark_search {
    struct evidence *evidence;
    const struct span_sample **samples; /* by number */
    uint32_t *seen, round;
    uint64_t slow_from; /* samples this slow, and the tail, are contrasted with the rest */
    struct meeting all;
    double key_count, typical;
    struct candidate exclusive; /* the present key's best condition that only slow samples meet */
};

static bool is_slow(const struct mark_search *search, const struct span_sample *sample)
{
    return sample->rank == RANK_TAIL || sample->pick.busy >= search->slow_from;
}

static void count_sample(const struct mark_search *search, struct meeting *meeting,
                         const struct span_sample *sample)
{
    meeting->count[is_slow(search, sample)]++;
    meeting->weight[is_slow(search, sample)] += sample->weight;
    meeting->tail_weight[sample->rank == RANK_TAIL] += sample->weight;
    if (sample->rank == RANK_TAIL)
        meeting->tail_time += sample->weight * ((double)sample->pick.busy - search->typical);
}

/* A sample can have several values for one key. It counts once in a round. */
static void count_fact(struct mark_search *search, struct meeting *meeting,
                       const struct sample_fact *fact)
{
    if (search->seen[fact->sample] != search->round)
        count_sample(search, meeting, search->samples[fact->sample]);
    search->seen[fact->sample] = search->round;
}

static void set_contrast(struct mark_search *search, uint64_t slow_from)
{
    search->slow_from = slow_from;
    search->all = (struct meeting){0};
    for (size_t i = 0; i < search->evidence->samples.count; i++)
        count_sample(search, &search->all, search->samples[i]);
}

static double score_of(const struct mark_search *search, const struct meeting *meeting)
{
    return meeting->weight[1] / search->all.weight[1] - meeting->weight[0] / search->all.weight[0];
}

static double share_of(const struct mark_search *search, const struct meeting *meeting,
                       bool of_tail)
{
    return meeting->tail_weight[of_tail] / search->all.tail_weight[of_tail];
}

static bool is_telling(const struct mark_search *search, const struct meeting *meeting)
{
    double tail = share_of(search, meeting, true), rest = share_of(search, meeting, false);

    return tail >= rest + 0.25 && tail >= 1.8 * rest;
}

static double log_choose(double n, double k)
{
    int sign;

    return lgamma_r(n + 1, &sign) - lgamma_r(k + 1, &sign) - lgamma_r(n - k + 1, &sign);
}

/* The chance that so many of the samples that meet it would be slow ones by luck. */
static double chance_of(const struct mark_search *search, const struct meeting *meeting)
{
    const double *all = search->all.count;
    double met = meeting->count[0] + meeting->count[1], chance = 0;

    for (int slow = (int)meeting->count[1]; slow <= (int)fmin(met, all[1]); slow++)
        chance += exp(log_choose(all[1], slow) + log_choose(all[0], met - slow) -
                      log_choose(all[0] + all[1], met));
    return chance;
}

static void offer(struct mark_search *search, struct candidate *best, struct candidate candidate)
{
    candidate.score = score_of(search, &candidate.meeting);
    if (candidate.score > best->score + 1e-9)
        *best = candidate;
    if (!candidate.meeting.count[0] && candidate.score >= search->exclusive.score &&
        candidate.relation != '<')
        search->exclusive = candidate;
}

/* The facts of one key, by rising value. */
struct key_facts {
    const struct sample_fact *list;
    size_t count, distinct, singles;
};

static struct candidate best_value(struct mark_search *search, struct key_facts *facts)
{
    struct candidate best = {0};

    facts->distinct = facts->singles = 0;
    for (size_t first = 0, end = 0; first < facts->count; first = end) {
        struct candidate candidate = {.relation = '=', .fact = &facts->list[first]};

        search->round++;
        for (; end < facts->count && facts->list[end].value == facts->list[first].value; end++)
            count_fact(search, &candidate.meeting, &facts->list[end]);
        facts->distinct++;
        facts->singles += end == first + 1;
        offer(search, &best, candidate);
    }
    return best;
}

static void offer_ranges(struct mark_search *search, const struct key_facts *facts, char relation,
                         struct candidate *best)
{
    struct candidate candidate = {.relation = relation};

    search->round++;
    for (size_t i = 0; i + 1 < facts->count; i++) {
        candidate.fact = &facts->list[relation == '<' ? i : facts->count - 1 - i];
        candidate.beyond = candidate.fact + (relation == '<' ? 1 : -1);
        count_fact(search, &candidate.meeting, candidate.fact);
        if (candidate.beyond->value != candidate.fact->value)
            offer(search, best, candidate);
    }
}

/* The size of an id says nothing, and that of a counter or a clock only when it was. */
static bool is_id(const struct mark_search *search, const struct key_facts *facts)
{
    struct text key = facts->list->key->text;
    size_t lag = later(1, facts->count / 10), rising = 0;

    if (text_matches(TEXT("[iI][dD]"), key) || text_matches(TEXT("*[_. -][iI][dD]"), key) ||
        text_matches(TEXT("*[a-z]I[dD]"), key))
        return true;
    for (size_t i = lag; i < facts->count; i++)
        rising += search->samples[facts->list[i].sample]->pick.begin >
                  search->samples[facts->list[i - lag].sample]->pick.begin;
    return 2 * facts->distinct > facts->count && 10 * rising >= 9 * (facts->count - lag);
}

/* One instance proves nothing, but users want to hear of a value that is far from all others. */
static bool is_oddity(const struct key_facts *facts, const struct candidate *best)
{
    if (!best->fact || best->fact->kind != MARK_ARGUMENT || facts->count < MIN_COMPARED)
        return false;
    if (best->relation == '>')
        return best->beyond->value > 0 && best->fact->value >= 4 * best->beyond->value;
    return best->relation == '=' && facts->singles <= later(1, facts->count / 100);
}

static struct candidate best_condition(struct mark_search *search, struct key_facts *facts)
{
    search->exclusive = (struct candidate){0};

    struct candidate best = best_value(search, facts), range = {0};
    double tried = (double)facts->distinct;

    if (facts->list->is_number && !is_id(search, facts)) {
        offer_ranges(search, facts, '>', &range);
        offer_ranges(search, facts, '<', &range);
        /* Of neighbouring numbers, such as shards, the last is no larger than any other. */
        bool is_size =
            range.fact && facts->distinct > 2 && fabsl(range.fact->value - range.beyond->value) > 1;
        best = range.score > best.score + (is_size ? -1e-9 : 1e-9) ? range : best;
        tried = best.relation == '=' ? tried : 2 * fmin(tried, search->all.count[1]);
    }
    best.is_significant =
        best.fact && chance_of(search, &best.meeting) * tried * search->key_count <= RISK;
    if (!best.is_significant)
        best = is_oddity(facts, &search->exclusive) ? search->exclusive : (struct candidate){0};
    return is_telling(search, &best.meeting) ? best : (struct candidate){0};
}

/* The roundest number from `low` up to just below `high`. */
static long double round_between(long double low, long double high)
{
    long double step = powl(10, ceill(log10l(fmaxl(fabsl(low), fabsl(high)))));

    for (int digits = 0; digits < 18; digits++, step /= 10) {
        long double bound = (ceill(high / step) - 1) * step;

        if (bound >= low && bound < high)
            return bound;
    }
    return low;
}

static void write_value(struct mark_search *search, const struct candidate *best, struct mark *mark)
{
    const struct sample_fact *fact = best->fact;
    char string[TEXT_MAX_BYTES];
    struct value value = {0};

    if (fact->kind != MARK_ARGUMENT) {
        const struct named_thread *thread = fact->thread;
        const struct task_name *name =
            fact->kind == MARK_THREAD ? &thread->name : &thread->process_name;

        snprintf(mark->value, sizeof mark->value, name->size ? "%.*s (%u)" : "%.*s%u",
                 (int)name->size, name->data,
                 fact->kind == MARK_THREAD ? thread->tid : thread->pid);
    } else if (best->relation == '=') {
        store_argument(search->evidence->store, &(uint64_t){fact->stored}, &value, string);
        text_copy(&(char *){mark->value}, value_text(&value, (char[VALUE_TEXT_BYTES]){0}));
        mark->is_string = !fact->is_number;
    } else {
        long double sign = best->relation == '>' ? 1 : -1;

        snprintf(mark->value, sizeof mark->value, "%.18Lg",
                 sign * round_between(sign * best->beyond->value, sign * fact->value) + 0.0L);
    }
}

static double strength(const struct mark *mark)
{
    return mark->tail_share - mark->rest_share;
}

/* One for each key, one for threads and processes, and one for time. */
static void add_mark(struct explanation *explanation, const struct mark *mark)
{
    struct mark *marks = explanation->marks, *place = NULL;
    size_t arguments = 0;

    for (struct mark *known = marks; known < marks + explanation->mark_count; known++) {
        bool is_rival = mark->kind == MARK_ARGUMENT
                            ? known->key == mark->key
                            : known->kind == MARK_THREAD && mark->kind == MARK_PROCESS;

        if (is_rival) {
            *known = strength(mark) > strength(known) ? *mark : *known;
            return;
        }
        arguments += known->kind == MARK_ARGUMENT;
        if (known->kind == MARK_ARGUMENT && (!place || strength(known) < strength(place)))
            place = known;
    }
    if (mark->kind != MARK_ARGUMENT || arguments < MAX_ARGUMENT_MARKS)
        marks[explanation->mark_count++] = *mark;
    else if (place && strength(mark) > strength(place))
        *place = *mark;
}

static int compare_keys(const struct sample_fact *a, const struct sample_fact *b)
{
    int order = a->kind - b->kind ?: a->is_number - b->is_number;

    if (order || a->kind != MARK_ARGUMENT)
        return order;
    return text_compare(a->key->text, b->key->text)
               ?: text_compare(table_key(a->span), table_key(b->span));
}

static int compare_facts(const void *left, const void *right)
{
    const struct sample_fact *a = left, *b = right;

    return compare_keys(a, b) ?: (a->value > b->value) - (a->value < b->value);
}

static int compare_begins(const void *left, const void *right)
{
    return compare_uint64(&(*(const struct span_sample *const *)left)->pick.begin,
                          &(*(const struct span_sample *const *)right)->pick.begin);
}

static int compare_marks(const void *left, const void *right)
{
    return (strength(left) < strength(right)) - (strength(left) > strength(right));
}

/* The run of samples, in order of time, with the best score. This ends their order by number. */
static bool find_stretch(struct mark_search *search, struct explanation *explanation)
{
    size_t count = search->evidence->samples.count, first = 0;
    uint64_t start = search->evidence->store->findings->totals.start;
    struct meeting run = {0}, best = {0};
    struct mark mark = {.kind = MARK_TIME};

    qsort(search->samples, count, sizeof(struct span_sample *), compare_begins);
    for (size_t i = 0; i < count; i++) {
        const struct pick *pick = &search->samples[i]->pick;

        if (score_of(search, &run) <= 0) {
            run = (struct meeting){0};
            first = i;
        }
        count_sample(search, &run, search->samples[i]);
        if (score_of(search, &run) <= score_of(search, &best))
            continue;
        best = run;
        mark.from = later(search->samples[first]->pick.begin, start) - start;
        mark.until = later(pick->begin, start) - start;
    }
    mark.tail_share = share_of(search, &best, true);
    mark.rest_share = share_of(search, &best, false);
    /* A run can start at any sample, and end at any slow one. */
    if (best.count[1] < 3 || !is_telling(search, &best) ||
        chance_of(search, &best) * (double)count * search->all.count[1] > 2 * RISK)
        return false;
    add_mark(explanation, &mark);
    return true;
}

/* Where a cause has more instances than the tail holds, all of them count as evidence for it. */
static uint64_t find_slow_from(const struct span_samples *samples,
                               const struct explanation *explanation)
{
    uint64_t least = 0;

    for (size_t i = 0; i < samples->count && samples->list[i].rank == RANK_TAIL; i++)
        least = samples->list[i].pick.busy;
    return least > explanation->typical.mean && explanation->finding != FOUND_INSTANCES
               ? (least + explanation->typical.mean) / 2 + 1
               : UINT64_MAX;
}

static bool search_keys(struct mark_search *search, struct explanation *explanation)
{
    const struct sample_fact *facts = search->evidence->facts;
    size_t count = search->evidence->fact_count;
    uint64_t slow_from = find_slow_from(&search->evidence->samples, explanation);
    bool is_marked = false;

    for (size_t i = 0; i < count; i++)
        search->key_count += !i || compare_keys(&facts[i - 1], &facts[i]);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && !compare_keys(&facts[first], &facts[end]))
            end++;

        struct key_facts key = {.list = facts + first, .count = end - first};
        set_contrast(search, slow_from);
        struct candidate best = best_condition(search, &key);
        set_contrast(search, UINT64_MAX);
        struct candidate of_tail = best_condition(search, &key);
        is_marked |= best.is_significant || of_tail.is_significant;
        best = best.is_significant ? best : of_tail;
        /* An outlandish value says more than a common one, if it has most of the time. */
        if (is_oddity(&key, &search->exclusive) && is_telling(search, &search->exclusive.meeting) &&
            search->exclusive.meeting.tail_time > 0.8 * best.meeting.tail_time)
            best = search->exclusive;
        if (!best.fact)
            continue;

        struct mark mark = {best.fact->kind,
                            best.fact->span,
                            best.fact->key,
                            best.relation,
                            .tail_share = share_of(search, &best.meeting, true),
                            .rest_share = share_of(search, &best.meeting, false)};
        write_value(search, &best, &mark);
        add_mark(explanation, &mark);
    }
    set_contrast(search, slow_from);
    if (find_stretch(search, explanation))
        return true;
    set_contrast(search, UINT64_MAX);
    return find_stretch(search, explanation) || is_marked;
}

bool marks_find(struct evidence *evidence, struct explanation *explanation)
{
    const struct span_samples *samples = &evidence->samples;
    struct mark_search search = {.evidence = evidence,
                                 .typical = (double)explanation->typical.mean,
                                 .samples = calloc(samples->count, sizeof(struct span_sample *)),
                                 .seen = calloc(samples->count, sizeof *search.seen)};
    bool is_marked = false;

    if (search.samples && search.seen) {
        for (size_t i = 0; i < samples->count; i++)
            search.samples[samples->list[i].number] = &samples->list[i];
        qsort(evidence->facts, evidence->fact_count, sizeof *evidence->facts, compare_facts);
        is_marked = search_keys(&search, explanation);
        qsort(explanation->marks, explanation->mark_count, sizeof *explanation->marks,
              compare_marks);
    } else {
        evidence->store->error = -ENOMEM;
    }
    free(search.samples);
    free(search.seen);
    return is_marked;
}
