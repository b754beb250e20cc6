/* SPDX-License-Identifier: MIT */
#include "usdt/inject/registry.h"

#include <errno.h>
#include <pthread.h>
#include <stdalign.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct record {
    UT_hash_handle hh;
    alignas(max_align_t) char bytes[]; /* the value, then the key */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct record *strings, *lasting, *passing;
static int saved_errno;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
    saved_errno = errno;
}

static void unlock(void)
{
    errno = saved_errno;
    pthread_mutex_unlock(&mutex);
}

static void lock_for_fork(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock_after_fork(void)
{
    pthread_mutex_unlock(&mutex);
}

/* A child must not inherit the lock from a thread that it lacks. */
__attribute__((constructor)) static void guard_forks(void)
{
    pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork);
}

/* NOLINTBEGIN(readability-function-size, clang-analyzer-*): uthash's macros */
static struct record *find(struct record *table, const void *key, size_t key_size)
{
    struct record *record;

    HASH_FIND(hh, table, key, key_size, record);
    return record;
}

static struct record *add(struct record **table, const void *key, size_t key_size,
                          const void *value, size_t size)
{
    struct record *record = malloc(sizeof *record + size + key_size);

    if (!record)
        return NULL;
    memcpy(record->bytes, value, size);
    memcpy(record->bytes + size, key, key_size);
    HASH_ADD_KEYPTR(hh, *table, record->bytes + size, key_size, record);
    if (record->hh.tbl)
        return record;
    free(record);
    return NULL;
}

static void drop_passing(struct record *record)
{
    HASH_DELETE(hh, passing, record);
    free(record);
}
/* NOLINTEND(readability-function-size, clang-analyzer-*) */

static void *keep(struct record **table, const void *key, size_t key_size, const void *first,
                  size_t size)
{
    lock();
    struct record *record = find(*table, key, key_size);
    if (!record && first)
        record = add(table, key, key_size, first, size);
    unlock();
    return record ? record->bytes : NULL;
}

const char *registry_string(const char *string)
{
    return string ? keep(&strings, string, strlen(string) + 1, "", 0) : NULL;
}

void *registry_keep(const struct key *key, const void *first, size_t size)
{
    return keep(&lasting, key, sizeof *key, first, size);
}

void *registry_find(const struct key *key)
{
    return registry_keep(key, NULL, 0);
}

bool registry_put(const struct key *key, void *value, size_t size)
{
    lock();
    struct record *record = find(passing, key, sizeof *key);
    if (record)
        memcpy(value, record->bytes, size);
    else if (add(&passing, key, sizeof *key, value, size) && HASH_COUNT(passing) > MAX_PASSING)
        drop_passing(passing);
    unlock();
    return !record;
}

bool registry_take(const struct key *key, void *value, size_t size)
{
    lock();
    struct record *record = find(passing, key, sizeof *key);
    bool found = record != NULL;
    if (found) {
        memcpy(value, record->bytes, size);
        drop_passing(record);
    }
    unlock();
    return found;
}
