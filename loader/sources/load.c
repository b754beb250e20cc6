#include "loader/sources/load.h"

#include "lib/base/units.h"

#define STRETCH (50 * MILLISECOND)

struct spending {
    struct table_node node;
    const char *name;
    uint64_t overhead;
};

static uint64_t time_of(const struct load_record *record)
{
    return later(record->cpu_time, later(record->overhead, 1));
}

uint32_t load_percent(const struct load_record *record)
{
    return (uint32_t)(100 * record->overhead / time_of(record));
}

/* A thread that is mostly idle has time to spare, so the wall clock counts too. */
bool load_exceeds(const struct load_record *record, double percent)
{
    return 100 * (double)record->overhead >
           percent * (double)later(time_of(record), record->elapsed / 4);
}

static struct spending *find_costliest(const struct load *load)
{
    struct spending *costliest = table_oldest(&load->spent);

    TABLE_EACH (&load->spent, struct spending, function)
        costliest = function->overhead > costliest->overhead ? function : costliest;
    return costliest;
}

/*
 * Gives up the costliest functions, until the rest would stay within the limit. The time between
 * hits shows the cost to threads that are too brief for the kernel to report on, and its reports
 * that to threads which wait for a CPU.
 */
static void judge_stretch(struct load *load, uint64_t now)
{
    struct site_registry *registry = load->registry;
    uint64_t overhead = load->overhead;
    uint64_t whole = later(
        overhead, earlier(load->time, load->percent ? 100 * overhead / load->percent : UINT64_MAX));
    uint64_t time = whole;
    /* As in load_exceeds(). */
    uint64_t least = (now - load->since) / 4;

    while (100 * (double)overhead > load->max_percent * (double)later(time, least) &&
           registry->given_up_count < MAX_GIVEN_UP) {
        struct spending *function = find_costliest(load);

        registry->given_up[registry->given_up_count] =
            (struct given_up){function->name, now, (uint32_t)(100 * load->overhead / whole)};
        registry->given_up_count++;
        overhead -= function->overhead;
        /* The threads' own work is known only roughly, as what the estimate leaves over. */
        time = later(time - function->overhead, whole / 4);
        table_delete(&load->spent, function);
    }
    table_free(&load->spent);
    load->overhead = load->time = load->percent = 0;
}

void load_add(struct load *load, const struct load_record *record)
{
    if (load_exceeds(record, COSTLY_PERCENT) && load_percent(record) > load_percent(&load->worst))
        load->worst = *record;
    if (record->usdt_hits > record->hits / 2)
        load->percent = (uint32_t)later(load->percent, load_percent(record));
}

uint64_t load_see_thread(struct load *load, uint32_t thread, uint64_t time)
{
    __auto_type seen = &load->last_seen[thread % COUNT_OF(load->last_seen)];
    uint64_t before = seen->thread == thread ? earlier(seen->time, time) : time;

    seen->thread = thread;
    seen->time = time;
    return time - before;
}

static void add_hit(struct load *load, const char *name, const struct marker_record *head,
                    uint32_t cost)
{
    struct spending *function =
        table_get(&load->spent, SIZE_MAX, sizeof *function, name, strlen(name));

    if (!function)
        return;
    load->since = load->overhead ? load->since : head->time;
    function->name = name;
    function->overhead += cost;
    load->overhead += cost;
    load->time += load_see_thread(load, head->thread, head->time);
    if (head->time > load->since + STRETCH)
        judge_stretch(load, head->time);
}

bool load_see_call(struct load *load, uint32_t site, const struct marker_record *head,
                   uint32_t cost)
{
    struct site_registry *registry = load->registry;
    struct site_meaning *meaning = &registry->sites[site];

    if (meaning->checked_against != registry->given_up_count) {
        meaning->checked_against = registry->given_up_count;
        meaning->is_given_up = registry_has_given_up(registry, meaning, meaning->checked_against);
    }
    if (load->max_percent > 0 && meaning->call.name && !meaning->is_given_up &&
        meaning->hook->rule->hot)
        add_hit(load, meaning->call.name, head, cost);
    return !meaning->is_given_up;
}

void load_free(struct load *load)
{
    table_free(&load->spent);
}
