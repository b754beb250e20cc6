/* Narrows the suspects down, one aspect after another, to those that share the commonest value. */
#include "lib/explain/culprits.h"

#include <errno.h>
#include <stdlib.h>

#define MOST 0.5
#define NEARLY_ALL 0.8
#define HOT_SHARE 0.1
#define MIN_SAMPLES 3 /* fewer may have hit a function by chance */

enum aspect {
    ASPECT_KIND,
    ASPECT_THREAD,
    /* The rest are names. */
    ASPECT_CALL,
    ASPECT_FUNCTION,
    ASPECT_ON,
    ASPECT_BY,
    ASPECT_IN,
    ASPECT_STATEMENT,
    ASPECT_EARLIER_STATEMENT,
    ASPECT_RELEASE,
};

struct grouping {
    size_t link;
    enum aspect aspect;
};

struct group {
    struct suspects members;
    double time;
    double positive; /* the time of all groups in which the tail is ahead */
    uint32_t others; /* how many more of those there are */
};

static const struct blame *link_of(const struct suspect *suspect, size_t link)
{
    static const struct blame unknown;

    return link < suspect->length ? &suspect->links[link] : &unknown;
}

static struct text name_in(const struct blame *blame, enum aspect aspect)
{
    const struct name *names[] = {
        blame->call,      blame->function,          blame->on,     blame->by, blame->in,
        blame->statement, blame->earlier_statement, blame->release};

    return names[aspect - ASPECT_CALL] ? names[aspect - ASPECT_CALL]->text : TEXT("");
}

static int compare_suspects(const void *left, const void *right, void *context)
{
    const struct grouping *by = context;
    const struct blame *a = link_of(*(struct suspect *const *)left, by->link);
    const struct blame *b = link_of(*(struct suspect *const *)right, by->link);

    if (by->aspect == ASPECT_KIND)
        return (int)a->kind - (int)b->kind ?: (int)a->stall - (int)b->stall;
    if (by->aspect == ASPECT_THREAD)
        return (a->tid > b->tid) - (a->tid < b->tid);
    return text_compare(name_in(a, by->aspect), name_in(b, by->aspect));
}

static double time_of(struct suspects suspects)
{
    double time = 0;

    for (size_t i = 0; i < suspects.count; i++)
        time += suspects.list[i]->tail - suspects.list[i]->typical;
    return time;
}

/* Reorders the suspects, of which there must be some. */
static struct group largest_group(struct suspects suspects, size_t link, enum aspect aspect)
{
    struct grouping by = {link, aspect};
    struct group best = {0};
    uint32_t count = 0;

    qsort_r(suspects.list, suspects.count, sizeof(struct suspect *), compare_suspects, &by);
    for (size_t first = 0, end = 0; first < suspects.count; first = end) {
        while (end < suspects.count &&
               compare_suspects(&suspects.list[first], &suspects.list[end], &by) == 0)
            end++;

        struct suspects members = {suspects.list + first, end - first};
        double time = time_of(members);
        if (!first || time > best.time) {
            best.members = members;
            best.time = time;
        }
        best.positive += time > 0 ? time : 0;
        count += time > 0;
    }
    best.others = count - (count > 0);
    return best;
}

/* To the largest group, if that has `least`. Returns one of that group's blames, or else NULL. */
static const struct blame *narrow(struct suspects *suspects, size_t link, enum aspect aspect,
                                  double least)
{
    struct group group = largest_group(*suspects, link, aspect);

    if (group.time < least || group.time <= 0)
        return NULL;
    *suspects = group.members;
    return link_of(suspects->list[0], link);
}

static void dismiss(struct suspects suspects)
{
    for (size_t i = 0; i < suspects.count; i++)
        suspects.list[i]->tail = suspects.list[i]->typical = 0;
}

static struct culprit *new_culprit(struct store *store, const struct blame *example)
{
    struct culprit *culprit = calloc(1, sizeof *culprit);

    if (!culprit) {
        store->error = -ENOMEM;
        return NULL;
    }
    *culprit = (struct culprit){store->findings->culprits,
                                .blame = {example->kind, .stall = example->stall}};
    return store->findings->culprits = culprit;
}

/* One thread at one moment speaks for all, so that its ids, statement and stack belong together. */
static void choose_holder(struct culprit *culprit, struct suspects suspects, size_t link)
{
    static const enum aspect order[] = {ASPECT_BY, ASPECT_THREAD, ASPECT_STATEMENT,
                                        ASPECT_EARLIER_STATEMENT, ASPECT_RELEASE};
    struct group names = largest_group(suspects, link, ASPECT_BY);
    struct group threads = largest_group(suspects, link, ASPECT_THREAD);
    const struct blame kept = culprit->blame;

    for (size_t i = 0; i < COUNT_OF(order); i++)
        narrow(&suspects, link, order[i], 0);
    culprit->blame = *link_of(suspects.list[0], link);
    culprit->blame.call = kept.call;
    culprit->blame.function = kept.function;
    culprit->blame.in = kept.in;
    /* The threads of a pool that share a name of their own are one culprit. */
    if (!culprit->blame.is_in_other_process && culprit->blame.by != culprit->blame.by_process &&
        names.time >= NEARLY_ALL * names.positive)
        return;
    culprit->other_threads = threads.time < NEARLY_ALL * threads.positive ? threads.others : 0;
}

/*
 * Leaves in `suspects` those that it stands for. Past the first link, it says only what holds for
 * most of `whole`.
 */
static struct culprit *find_culprit(struct store *store, struct suspects *suspects, size_t link,
                                    double whole)
{
    const struct blame *found = narrow(suspects, link, ASPECT_KIND, MOST * whole);
    struct culprit *culprit = found && found->kind ? new_culprit(store, found) : NULL;

    if (!culprit)
        return NULL;
    found = narrow(suspects, link, ASPECT_FUNCTION, MOST * whole);
    culprit->blame.function = found ? found->function : NULL;
    found = narrow(suspects, link, ASPECT_CALL, MOST * whole);
    culprit->blame.call = found ? found->call : NULL;
    if (!narrow(suspects, link, ASPECT_ON, MOST * (link ? whole : time_of(*suspects))))
        culprit->other_objects = largest_group(*suspects, link, ASPECT_ON).others;
    narrow(suspects, link, ASPECT_BY, MOST * (link ? whole : time_of(*suspects)));

    struct suspects rest = *suspects;
    culprit->is_partial = time_of(rest) < NEARLY_ALL * whole;
    whole = link ? whole : time_of(rest);
    found = narrow(&rest, link, ASPECT_IN, MOST * whole);
    culprit->blame.in = found ? found->in : NULL;
    choose_holder(culprit, rest, link);
    if (culprit->blame.by)
        culprit->holder = find_culprit(store, &rest, link + 1, whole);
    return culprit;
}

struct caller {
    struct table_node node;
    const struct name *name;
    const struct suspect *counted_for; /* since a recursive function is in a stack many times */
    double excess, typical;
    uint32_t depth;
};

/* The innermost function that nearly all of the excess is under, unless all else is as well. */
static const struct name *find_hot_caller(struct suspects suspects)
{
    struct table callers = {0};
    const struct caller *best = NULL;
    double typical = 0, excess = time_of(suspects);

    for (size_t i = 0; i < suspects.count; i++) {
        const struct suspect *suspect = suspects.list[i];

        typical += suspect->typical;
        for (const struct name_path *path = suspect->links->callers; path; path = path->parent) {
            struct caller *caller = table_get(&callers, SIZE_MAX, sizeof *caller, &path->name,
                                              sizeof(const struct name *));

            if (!caller || caller->counted_for == suspect)
                continue;
            *caller = (struct caller){caller->node,
                                      path->name,
                                      suspect,
                                      caller->excess + suspect->tail - suspect->typical,
                                      caller->typical + suspect->typical,
                                      (uint32_t)later(caller->depth, path->depth)};
        }
    }
    TABLE_EACH (&callers, const struct caller, caller) {
        if (caller->excess >= NEARLY_ALL * excess && caller->depth &&
            caller->typical <= NEARLY_ALL * typical && (!best || caller->depth > best->depth))
            best = caller;
    }

    const struct name *name = best ? best->name : NULL;
    table_free(&callers);
    return name;
}

static uint64_t count_samples(struct suspects suspects)
{
    uint64_t count = 0;

    for (size_t i = 0; i < suspects.count; i++)
        count += suspects.list[i]->tail_samples;
    return count;
}

static struct culprit *find_hot_code(struct store *store, struct suspects suspects)
{
    struct culprit *culprit = new_culprit(store, suspects.list[0]->links);
    const struct name *caller = find_hot_caller(suspects);
    struct group group = largest_group(suspects, 0, ASPECT_FUNCTION);
    double whole = group.positive;

    for (size_t count = 0; culprit && count < MAX_HOT_FUNCTIONS && group.time > HOT_SHARE * whole;
         group = largest_group(suspects, 0, ASPECT_FUNCTION)) {
        struct suspects members = group.members;
        const struct name *function = members.list[0]->links->function;

        if (function && count_samples(members) >= MIN_SAMPLES) {
            const struct blame *call = narrow(&members, 0, ASPECT_CALL, MOST * group.time);

            if (!count)
                culprit->blame = (struct blame){BLAME_CODE, .function = function,
                                                .call = call ? call->call : NULL};
            culprit->hot[count++] = (struct hot_function){function, group.time / whole};
        }
        dismiss(group.members);
    }
    if (culprit && culprit->hot->share < NEARLY_ALL && caller != culprit->hot->name)
        culprit->hot_caller = caller;
    return culprit;
}

const struct culprit *culprit_take(struct store *store, struct suspects suspects, double *time)
{
    bool is_code = suspects.count && suspects.list[0]->links->kind == BLAME_CODE;
    const struct culprit *culprit = NULL;

    *time = time_of(suspects);
    if (is_code && *time > 0 && count_samples(suspects) >= MIN_SAMPLES) {
        culprit = find_hot_code(store, suspects);
    } else if (suspects.count && !is_code) {
        culprit = find_culprit(store, &suspects, 0, 0);
        *time = time_of(suspects);
    }
    dismiss(suspects);
    return culprit;
}
