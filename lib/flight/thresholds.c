#include "lib/flight/thresholds.h"

#include "lib/base/units.h"
#include "lib/model/filter.h"

#include <stdio.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_LEARNED_NAMES 1024
#define LEAST_SPANS 100
#define ROUND 100 /* times the least number of spans: after so many, it starts to learn afresh */
#define DAY (86400 * SECOND)

struct fired_span {
    uint64_t begin, duration;
};

struct learned_name {
    struct table_node node;
    struct histogram busy_times; /* of this round */
    uint64_t due;                /* the count of those at which to set the threshold */
    uint64_t threshold;          /* or 0 */
    struct fired_span fired[DAILY_SPANS];
};

const char *trigger_parse(struct trigger *trigger, const char *spec)
{
    const char *sign = strrchr(spec, '>'); /* the last, since a name can be operator> */

    if (!sign)
        return "has no '>'; write GLOB>TIME in quotes, or the shell takes it for a redirection";
    const char *glob = spec + strspn(spec, " ");
    const char *time = sign + 1 + strspn(sign + 1, " ");
    int size = (int)(sign - glob);

    while (size && glob[size - 1] == ' ')
        size--;
    if (size == 0)
        return "has no name before the '>'; write a span's name, or * for any";
    if (size > NAME_MAX_BYTES)
        return "has a name of over 255 bytes, which no span has; shorten it with a *";
    *trigger = (struct trigger){.percentile = *time == 'p' ? parse_percentile(text_of(time)) : 0};
    if (*time == 'p' && (trigger->percentile < P50 || trigger->percentile == MILLIONTHS))
        return "has no percentile from p50 to p99.9999 after the '>'; write p99.9, or a time";
    if (*time != 'p' && !parse_time(time, &trigger->threshold))
        return "has no valid time after the '>'; write a percentile such as p99.9, or a number and "
               "a unit: 250us, 50ms or 2s";
    trigger->limit = time;
    snprintf(trigger->glob, sizeof trigger->glob, "%.*s", size, glob);
    return NULL;
}

bool trigger_matches(const struct trigger *trigger, struct text name, struct text group)
{
    const char *glob = trigger->glob;

    return filter_keeps(&(struct filter){.only = {&glob, 1}}, name, group);
}

uint64_t trigger_least_spans(const struct trigger *trigger)
{
    return later(LEAST_SPANS, MILLIONTHS / (MILLIONTHS - trigger->percentile));
}

static uint64_t key_of(struct text name, struct text group)
{
    return XXH3_64bits_withSeed(name.data, name.size, XXH3_64bits(group.data, group.size));
}

static struct learned_name *find_name(const struct learner *learner, struct text name,
                                      struct text group)
{
    uint64_t key = key_of(name, group);

    return table_find(&learner->names, &key, sizeof key);
}

/* At the cap, names that have too few spans make way, since they may never come again. */
static struct learned_name *get_name(struct learner *learner, const struct span *span)
{
    uint64_t key = key_of(span->name, span->group);
    struct learned_name *name = table_find(&learner->names, &key, sizeof key);

    if (name)
        return name;
    if (table_count(&learner->names) == MAX_LEARNED_NAMES) {
        TABLE_EACH (&learner->names, struct learned_name, old) {
            if (old->threshold || old->busy_times.count > 1)
                continue;
            histogram_free(&old->busy_times);
            table_delete(&learner->names, old);
        }
        memset(learner->cache, 0, sizeof learner->cache);
    }
    return table_get(&learner->names, MAX_LEARNED_NAMES, sizeof *name, &key, sizeof key);
}

/* The threshold is set ever less often in the first round, and then at the end of each. */
static void set_threshold(struct learned_name *name, const struct trigger *trigger)
{
    uint64_t count = name->busy_times.count, round = ROUND * trigger_least_spans(trigger);
    uint64_t middle = histogram_percentile_despite(&name->busy_times, trigger->percentile, 0);

    name->threshold = middle + middle / 64 + 1; /* above all that the histogram takes for equal */
    name->due = earlier(count + count / 4, round);
    if (count >= round)
        histogram_free(&name->busy_times);
}

uint64_t learner_add(struct learner *learner, const struct trigger *trigger,
                     const struct span *span)
{
    size_t slot = cache_index(span->label->hash, THRESHOLD_CACHE_BITS);

    if (learner->cache[slot].hash != span->label->hash) {
        struct learned_name *found =
            trigger_matches(trigger, span->name, span->group) ? get_name(learner, span) : NULL;

        learner->cache[slot].hash = span->label->hash;
        learner->cache[slot].name = found;
    }

    struct learned_name *name = learner->cache[slot].name;
    if (!name || !histogram_add(&name->busy_times, span_busy_time(span)))
        return 0;
    name->due = name->due ?: trigger_least_spans(trigger);
    if (name->busy_times.count < name->due)
        return 0;

    bool is_first = !name->threshold;
    set_threshold(name, trigger);
    learner->lowest = earlier(learner->lowest ?: UINT64_MAX, name->threshold);
    return is_first ? name->threshold : 0;
}

static uint64_t duration_if_recent(const struct fired_span *span, uint64_t now)
{
    return span->begin + DAY > now ? span->duration : 0;
}

static size_t find_fastest(const struct learned_name *name, uint64_t now)
{
    size_t fastest = 0;

    for (size_t i = 1; i < DAILY_SPANS; i++) {
        if (duration_if_recent(&name->fired[i], now) <
            duration_if_recent(&name->fired[fastest], now))
            fastest = i;
    }
    return fastest;
}

uint64_t learner_threshold(const struct learner *learner, struct text name, struct text group,
                           uint64_t now)
{
    const struct learned_name *learned = find_name(learner, name, group);

    if (!learned || !learned->threshold)
        return UINT64_MAX;
    return later(learned->threshold,
                 duration_if_recent(&learned->fired[find_fastest(learned, now)], now));
}

void learner_note_fired(struct learner *learner, struct text name, struct text group,
                        uint64_t begin, uint64_t duration)
{
    struct learned_name *learned = find_name(learner, name, group);

    if (!learned)
        return;

    size_t slot = find_fastest(learned, begin + duration);
    for (size_t i = 0; i < DAILY_SPANS; i++)
        slot = learned->fired[i].begin == begin ? i : slot;
    learned->fired[slot] = (struct fired_span){begin, duration};
}

void learner_free(struct learner *learner)
{
    TABLE_EACH (&learner->names, struct learned_name, name)
        histogram_free(&name->busy_times);
    table_free(&learner->names);
}
