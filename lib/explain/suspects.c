#include "lib/explain/culprits.h"

#include <stdlib.h>

#define MAX_SUSPECTS 32768
#define MOMENTS 8 /* at which the chain behind a detail is looked at */

struct account {
    struct table_node node;
    struct suspects suspects;
};

struct entry {
    struct suspect_sums *sums;
    uint64_t account;
    enum time_state state;
    double weight;
};

static void add_chain(const struct entry *entry, const struct chain *chain, double time)
{
    struct suspect_sums *sums = entry->sums;
    struct {
        uint64_t account;
        struct blame links[MAX_CHAIN];
    } key = {.account = entry->account};
    size_t size = chain->length * sizeof *key.links;

    memcpy(key.links, chain->links, size);

    struct account *account =
        table_get(&sums->accounts, SIZE_MAX, sizeof *account, &key.account, sizeof key.account);
    struct suspect *suspect =
        table_get(&sums->suspects, MAX_SUSPECTS, sizeof *suspect, &key, sizeof key.account + size);
    if (!account || !suspect)
        return;
    if (!suspect->length) {
        /* NOLINTNEXTLINE(bugprone-sizeof-expression): it is a list of pointers */
        struct suspect **place = ARRAY_PUSH(account->suspects.list, account->suspects.count);

        if (place)
            *place = suspect;
        suspect->length = chain->length;
        suspect->links = (const void *)(table_key(suspect).data + sizeof key.account);
    }
    if (entry->weight < 0) {
        suspect->typical -= entry->weight * time;
    } else {
        suspect->tail += entry->weight * time;
        suspect->tail_samples++;
    }
}

static void add_detail(void *context, const struct detail *detail)
{
    const struct entry *entry = context;
    uint64_t length = detail->end - detail->begin, moments = detail->blame.by ? MOMENTS : 1;
    bool is_throttling =
        detail->blame.kind == BLAME_STALL && detail->blame.stall == STALL_THROTTLED;
    struct chain chain;

    for (uint64_t i = 0; i < moments && is_throttling == (entry->state == TIME_THROTTLED); i++) {
        chain_follow(entry->sums->store, &chain, detail,
                     detail->begin + length / (2 * moments) * (2 * i + 1));
        add_chain(entry, &chain, (double)detail->time / (double)moments);
    }
}

void suspects_add(struct suspect_sums *sums, uint64_t account, const struct piece *piece,
                  enum time_state state, double weight)
{
    struct entry entry = {sums, account, state, weight};

    piece_each_reason(sums->store, piece, state, add_detail, &entry);
}

struct suspects suspects_of(const struct suspect_sums *sums, uint64_t account)
{
    const struct account *found = table_find(&sums->accounts, &account, sizeof account);

    return found ? found->suspects : (struct suspects){0};
}

void suspects_free(struct suspect_sums *sums)
{
    TABLE_EACH (&sums->accounts, struct account, account)
        free(account->suspects.list);
    table_free(&sums->accounts);
    table_free(&sums->suspects);
}
