#include "loader/sources/usdt/translate.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define MAX_KEYS 65536
#define MAX_OPENERS 16

struct opener {
    uint32_t thread, losses;
};

/* Followed by a hash of the name and the key. */
struct open_key {
    struct table_node node;
    uint32_t count;
    struct opener openers[MAX_OPENERS]; /* oldest first */
};

static struct opener take_opener(struct open_key *key, uint32_t at)
{
    struct opener opener = key->openers[at];

    memmove(key->openers + at, key->openers + at + 1, (--key->count - at) * sizeof opener);
    return opener;
}

static bool take_own(struct open_key *key, uint32_t thread)
{
    for (uint32_t at = 0; at < key->count; at++) {
        if (key->openers[at].thread == thread)
            return take_opener(key, at).thread;
    }
    return false;
}

static void note_begin(struct open_key *key, const struct event *begin)
{
    if (!take_own(key, begin->thread) && key->count == MAX_OPENERS)
        take_opener(key, 0);
    key->openers[key->count++] = (struct opener){begin->thread, begin->async.losses};
}

/* The newest, since an older one may have been given up without an end. */
static void move_end(struct open_key *key, const struct table *threads, struct event *end)
{
    for (bool is_placed = take_own(key, end->thread); !is_placed && key->count;) {
        struct opener opener = take_opener(key, key->count - 1);

        is_placed = table_find(threads, &opener.thread, sizeof opener.thread);
        if (is_placed) {
            end->thread = opener.thread;
            end->async.losses = opener.losses;
        }
    }
}

void shared_keys_route(struct table *keys, const struct table *threads, struct event *event)
{
    uint64_t hash = XXH3_64bits_withSeed(event->async.name.data, event->async.name.size,
                                         (uint64_t)event->async.key.integer);

    hash = XXH3_64bits_withSeed(event->async.key.string.data, event->async.key.string.size, hash);
    struct open_key *key = table_find(keys, &hash, sizeof hash);
    if (!key && event->kind == EVENT_ASYNC_BEGIN)
        key = table_put(keys, MAX_KEYS, sizeof *key, &hash, sizeof hash);
    if (!key)
        return;
    if (event->kind == EVENT_ASYNC_BEGIN)
        note_begin(key, event);
    else
        move_end(key, threads, event);
    if (!key->count)
        table_delete(keys, key);
}
