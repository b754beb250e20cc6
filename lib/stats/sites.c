/* Sums long waits by span and call stack, and long stalls by their cause. */
#include "lib/stats/state.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_WAIT_SITES 16384
#define MAX_WAIT_SITE_BYTES (8 * MIB)
#define MAX_STALL_SITES 4096

static struct wait_site *get_wait_site(struct stats *stats, const struct wait *wait)
{
    const uint64_t key[] = {(uintptr_t)wait->label, wait->stack->id};
    struct wait_site *site = table_find(&stats->wait_sites, key, sizeof key);

    if (site || table_count(&stats->wait_sites) >= MAX_WAIT_SITES ||
        stats->stack_bytes > MAX_WAIT_SITE_BYTES)
        return site;
    site = table_add_new(&stats->wait_sites, sizeof *site, key, sizeof key);
    if (!site)
        return NULL;
    site->label = label_hold(wait->label);
    site->stack = wait->stack;
    site->stack->references++;
    stats->stack_bytes += wait->stack->frames.size;
    return site;
}

static void keep_longest(struct wait_site *site, const struct wait *wait)
{
    const struct hold *hold = wait_main_hold(wait);
    struct other_thread holder = hold ? hold->holder : (struct other_thread){0};

    free(site->strings);
    site->longest = (struct wait){0};
    site->strings =
        malloc(wait->on.size + wait->call.size + holder.name.size + holder.process_name.size + 1);

    char *cursor = site->strings;
    if (!cursor)
        return;
    site->longest.on = text_copy(&cursor, wait->on);
    site->longest.call = text_copy(&cursor, wait->call);
    holder.name = text_copy(&cursor, holder.name);
    holder.process_name = text_copy(&cursor, holder.process_name);
    site->main_hold = (struct hold){.holder = holder,
                                    .is_lock = hold && hold->is_lock,
                                    .is_last_reader = hold && hold->is_last_reader};
    site->longest.holds = hold ? &site->main_hold : NULL;
}

void sites_on_wait(void *state, const struct wait *wait)
{
    struct stats *stats = state;

    if (!wait->label || wait->weight)
        return;

    struct wait_site *site =
        wait->stack && !wait->label->is_idle ? get_wait_site(stats, wait) : NULL;
    stats->totals->waits++;
    stats->totals->stacks_lost += !wait->stack;
    if (!site)
        return;
    if (wait->end - wait->begin > site->max)
        keep_longest(site, wait);
    site->count++;
    site->total += wait->end - wait->begin;
    site->max = later(site->max, wait->end - wait->begin);
}

struct stall_entry {
    struct table_node node;
    struct stall_site site;
};

static void copy_name(char to[NAME_MAX_BYTES + 1], struct text name)
{
    snprintf(to, NAME_MAX_BYTES + 1, "%.*s", (int)name.size, name.size ? name.data : "");
}

void sites_on_stall(void *state, const struct stall *stall)
{
    struct stats *stats = state;

    if (stall->time < LONG_STALL || stall->place == STALLED_UNMARKED)
        return;

    char key[NAME_MAX_BYTES + 2] = {(char)('0' + stall->kind)};
    copy_name(key + 1, stall->rival.name);

    struct stall_entry *entry =
        table_get(&stats->stall_sites, MAX_STALL_SITES, sizeof *entry, key, strlen(key));
    if (!entry)
        return;

    struct stall_site *site = &entry->site;
    if (stall->time > site->max) {
        site->kind = stall->kind;
        copy_name(site->name, stall->rival.name);
        copy_name(site->process_name, stall->rival.process_name);
        site->pid = stall->rival.pid;
        site->tid = stall->rival.tid;
        site->max = stall->time;
    }
    site->count++;
    site->total += stall->time;
    site->by_place[stall->place] += stall->time;
}

void sites_on_sample(void *state, const struct sample *sample)
{
    struct totals *totals = ((struct stats *)state)->totals;

    totals->samples += sample->is_in_span && sample->frames.size;
    totals->samples_lost += sample->is_in_span && !sample->frames.size;
}

static void rank_stalls(const struct stats *stats, struct stall_sites *top)
{
    TABLE_EACH (&stats->stall_sites, const struct stall_entry, entry) {
        size_t at = top->count;

        if (at == MAX_LISTED_STALLS && entry->site.total <= top->list[--at].total)
            continue;
        top->count = at + 1;
        for (; at > 0 && top->list[at - 1].total < entry->site.total; at--)
            top->list[at] = top->list[at - 1];
        top->list[at] = entry->site;
    }
}

void sites_rank(const struct stats *stats, struct report *report)
{
    const struct wait_site **top = report->wait_sites;

    TABLE_EACH (&stats->wait_sites, const struct wait_site, site) {
        size_t at = report->wait_site_count;

        if (at == MAX_LISTED_WAITS && site->total <= top[--at]->total)
            continue;
        report->wait_site_count = at + 1;
        for (; at > 0 && top[at - 1]->total < site->total; at--)
            top[at] = top[at - 1];
        top[at] = site;
    }
    report->all_wait_sites = &stats->wait_sites;
    rank_stalls(stats, &report->stalls);
}

void sites_free(struct stats *stats)
{
    TABLE_EACH (&stats->wait_sites, struct wait_site, site)
        free(site->strings);
    table_free(&stats->wait_sites);
    table_free(&stats->stall_sites);
}
