#include "tests/unit/support/random.h"

struct event random_small_event(uint64_t *seed, enum event_kind kind)
{
    static const char *const strings[] = {NULL, "", "a", "b", "c"};
    struct event event = {.kind = kind};

    for (const struct member *member = schema_members(kind); member->type; member++) {
        if (member->type == MEMBER_STRING)
            *member_string(&event, member) = text_of(strings[random_below(seed, 5)]);
        else if (member->type == MEMBER_NUMBER)
            member_set(&event, member,
                       random_below(seed, member->limit ? earlier(member->limit + 1U, 4) : 4));
    }
    /* Only a checkpoint's spans start with a past. */
    if (kind == EVENT_BEGIN)
        event.begin.children = event.begin.overhead = event.begin.is_suspended = 0;
    else if (kind == EVENT_PAIRED_BEGIN)
        event.paired_begin.children = event.paired_begin.overhead = 0;
    else if (kind == EVENT_ASYNC_BEGIN)
        event.async.children = event.async.was_entered = 0;
    event.place = (struct place){0};
    event.cost = 0;
    return event;
}

/* Absent, empty or short, and now and then as long as it may be. */
static struct text random_text(uint64_t *seed, size_t limit)
{
    static char bytes[MAX_STACK_BYTES + 64];
    uint64_t own_seed = 1;

    for (size_t i = 0; !bytes[sizeof bytes - 1]; i++)
        bytes[i] = (char)(1 + random_below(&own_seed, 255));

    uint32_t roll = random_below(seed, 20);
    if (roll < 18)
        return (struct text){roll % 3 ? bytes : NULL, roll % 3 ? roll / 3 : 0};
    return (struct text){bytes + random_below(seed, 64), limit - roll % 2};
}

/* Of any length in bits, and often 0 so that neighbouring events agree. */
static uint64_t random_number(uint64_t *seed)
{
    uint64_t bits = random_below(seed, 2) ? random_bits(seed) : 0;

    return bits >> random_below(seed, 64);
}

static void fill_readings(uint64_t *seed, struct measurements *readings)
{
    *readings = (struct measurements){0};
    EACH_MEASUREMENT (~SCHED_MEASUREMENTS, which) {
        if (random_below(seed, 4) == 0)
            measurements_set(readings, which, random_number(seed));
    }
}

struct event random_event(uint64_t *seed, enum event_kind kind, struct measurements *readings)
{
    uint32_t flags = random_below(seed, 2) ? random_below(seed, 16) : 0;
    struct event event = {.kind = kind,
                          .is_paused = flags & 1,
                          .is_derived = flags & 2,
                          .is_usdt = flags & 4,
                          .is_replayed = flags & 8};

    event.time = random_number(seed) / 4;
    event.thread = random_below(seed, 2) ? random_below(seed, 4) : (uint32_t)random_number(seed);
    event.module = random_number(seed) % MAX_MODULES;
    event.shortened = (uint8_t)random_number(seed);
    for (const struct member *member = schema_members(kind); member->type; member++) {
        if (member->type == MEMBER_STRING)
            *member_string(&event, member) = random_text(seed, member->limit);
        else if (member->limit)
            member_set(&event, member, random_below(seed, member->limit + 1U));
        else
            member_set(&event, member, random_number(seed) >> (member->type == MEMBER_TIME));
    }
    fill_readings(seed, readings);
    if ((event_is_begin(&event) || event_is_end(&event)) && readings->known)
        event.edge.readings = readings;
    return event;
}

enum event_kind random_kind(uint64_t *seed)
{
    for (;;) {
        enum event_kind kind = random_below(seed, EVENT_KIND_COUNT);

        if (schema_members(kind))
            return kind;
    }
}
