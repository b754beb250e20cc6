#include "lib/explain/culprits.h"

/* The innermost that is open for most of the detail, or else the outermost. */
static const struct name *find_span(struct store *store, const struct named_thread *thread,
                                    const struct detail *detail, uint64_t time)
{
    uint64_t group = node_group(thread, false);
    const struct name *name = NULL;
    struct node node;

    for (uint32_t at = store_segment(store, group, time).node;
         (node = store_node(store, at)).group == group; at = node.parent) {
        name = node.name;
        if (2 * (earlier(node.end, detail->end) - later(node.begin, detail->begin)) >=
            detail->end - detail->begin)
            break;
    }
    return name;
}

static void find_statements(struct store *store, const struct named_thread *thread, uint64_t time,
                            struct blame *blame)
{
    uint64_t group = detail_group(DETAIL_STATEMENT, thread->number);
    uint32_t at = store_first_detail(store, group, time);
    struct detail running = store_detail(store, at), before = store_detail(store, at - 1);
    const struct name *last = before.group == group ? before.blame.statement : NULL;

    if (running.group == group && running.begin <= time) {
        blame->statement = running.blame.statement;
        blame->earlier_statement = last == blame->statement ? NULL : last;
    } else {
        blame->earlier_statement = last;
    }
}

/* The first that ends after the time, or one that never begins. */
static struct detail next_detail(struct store *store, const struct named_thread *thread,
                                 enum detail_kind kind, uint64_t time)
{
    uint64_t group = detail_group(kind, thread->number);
    struct detail detail = store_detail(store, store_first_detail(store, group, time));

    return detail.group == group ? detail : (struct detail){.begin = UINT64_MAX, .end = UINT64_MAX};
}

/* Its `blame` is of an unknown kind if nothing says what the thread did at that time. */
static struct detail find_activity(struct store *store, const struct named_thread *thread,
                                   uint64_t time)
{
    struct detail wait = next_detail(store, thread, DETAIL_WAIT, time);
    struct detail stall = next_detail(store, thread, DETAIL_STALL, time);

    if (wait.begin <= time)
        return wait;
    if (stall.begin <= time && 2 * stall.time > stall.end - stall.begin)
        return stall;

    /* A sample stands for the period that ends with it, as does a sample of short waits. */
    struct detail sample = next_detail(store, thread, DETAIL_SAMPLE, time);
    if (sample.begin - time < sample.time)
        return sample;
    return wait.end - time < wait.time ? wait : (struct detail){0};
}

static bool closes_cycle(const struct chain *chain, const struct blame *next)
{
    for (size_t i = 0; next->tid && i < chain->length; i++) {
        if (chain->links[i].tid == next->tid && chain->links[i].on == next->on)
            return true;
    }
    return false;
}

void chain_follow(struct store *store, struct chain *chain, const struct detail *detail,
                  uint64_t time)
{
    struct detail now = *detail;

    *chain = (struct chain){1, {now.blame}};
    for (int step = 0; step < 4 * MAX_CHAIN; step++) {
        struct blame *last = &chain->links[chain->length - 1];
        const uint32_t key[] = {last->pid, last->tid};
        const struct named_thread *other =
            last->by && last->tid ? table_find(&store->findings->threads, key, sizeof key) : NULL;

        /* What a reader did before it took the lock is no cause, and when that was is unknown. */
        if (!other || last->is_last_reader)
            return;

        struct detail next = find_activity(store, other, time);
        /* It was only ahead in the queue for the same lock. */
        if (last->is_lock && next.blame.is_lock && last->on && next.blame.on == last->on) {
            next.blame.function = last->function;
            next.blame.is_in_other_process |= last->is_in_other_process;
            *last = (now = next).blame;
            continue;
        }
        last->in = find_span(store, other, &now, time);
        find_statements(store, other, time, last);
        if (next.blame.kind == BLAME_UNKNOWN || chain->length == MAX_CHAIN ||
            closes_cycle(chain, &next.blame))
            return;
        next.blame.callers = NULL;
        now = next;
        now.begin = earlier(now.begin, time);
        chain->links[chain->length++] = now.blame;
    }
}
