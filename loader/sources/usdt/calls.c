/*
 * A call is known by its stack pointer and return address, which are the same at its entry and
 * its exit. An exception, a longjmp or a switch of stacks skips exits; such calls show up as
 * lying at or below the stack pointer of a later one.
 */
#include "loader/sources/usdt/translate.h"

#define MAX_SEARCH 256

/* The bits of x86's flags. */
enum {
    CARRY = 0,
    PARITY = 2,
    ZERO = 6,
    SIGN = 7,
    OVERFLOW = 11
};

static bool holds(unsigned condition, uint64_t flags)
{
    bool carry = flags >> CARRY & 1;
    bool zero = flags >> ZERO & 1;
    bool sign = flags >> SIGN & 1;
    bool overflow = flags >> OVERFLOW & 1;
    bool less = sign != overflow;
    const bool tests[] = {overflow, carry,       zero, carry || zero, sign, flags >> PARITY & 1,
                          less,     less || zero};

    return tests[condition / 2 % 8] != (condition & 1);
}

static bool is_taken(const struct call_site *site, const struct probe_hit_record *record)
{
    if (site->roles & CALL_SWITCH)
        return record->values[CALL_DECIDER] - (record->values[CALL_POSITION] - site->before) >=
               (uint64_t)site->before + site->after;
    return site->condition == ALWAYS || holds(site->condition, record->values[CALL_DECIDER]);
}

static bool is_same_call(const struct usdt_span *span, const struct probe_hit_record *record)
{
    return span->site->call.roles && span->stack == record->head.value &&
           span->name_hash == record->values[CALL_CALLER];
}

/* How many spans can still be open. With `goes_on`, those of this very call are among them. */
static uint32_t count_alive(const struct usdt_span *open, uint32_t depth,
                            const struct probe_hit_record *record, bool goes_on)
{
    uint64_t stack = record->head.value;
    uint32_t kept = depth;

    for (; depth && kept - depth < MAX_SEARCH; depth--) {
        const struct usdt_span *span = &open[depth - 1];

        if (goes_on && is_same_call(span, record))
            return depth;
        if (!span->site->framed || span->site->hook->rule->nested)
            continue;
        if (span->stack > stack)
            break;
        if (span->stack < stack || span->site->call.roles)
            kept = depth - 1;
    }
    return kept;
}

struct call_step calls_enter(struct call_state *state, const struct usdt_span *open, uint32_t depth,
                             const struct call_site *site, const struct probe_hit_record *record)
{
    bool is_jump = state->jumped_in == record->head.value;
    struct call_step step = {.kept = depth};

    state->jumped_in = 0;
    if (!(site->roles & CALL_ENTER))
        return step;
    if (record->head.value > state->highest)
        state->highest = record->head.value;
    step.kept = count_alive(open, depth, record, is_jump);
    step.begins = true;
    /* A tail call nests, unless it comes round to a function that it has been through: a loop. */
    for (depth = step.kept; depth && is_same_call(&open[depth - 1], record); depth--)
        step.begins &= &open[depth - 1].site->call != site;
    return step;
}

struct call_step calls_exit(struct call_state *state, const struct usdt_span *open, uint32_t depth,
                            const struct call_site *site, const struct probe_hit_record *record)
{
    struct call_step step = {.kept = depth};

    if (site->roles == CALL_ENTER || !is_taken(site, record))
        return step;
    if (site->roles & CALL_TAIL) {
        state->jumped_in = record->head.value;
        return step;
    }
    step.kept = count_alive(open, depth, record, true);
    while (step.ended < step.kept && is_same_call(&open[step.kept - step.ended - 1], record))
        step.ended++;
    step.leaves = !(site->roles & CALL_RETURN);
    /* A jump may have its frame up, but a return from above all that we saw had no entry. */
    if (!step.leaves && record->head.value > state->highest) {
        state->highest = record->head.value;
        step.ends_unseen = site->name && !step.ended;
    }
    return step;
}
