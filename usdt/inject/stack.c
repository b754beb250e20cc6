/* SPDX-License-Identifier: MIT */
/*
 * The tracer has one stack for each thread, whereas ranges of two domains need not nest. They
 * nearly always do, so all begin as stack spans. When one is popped from under others, those are
 * lifted: an async begin marked TRACEBPF_SCOPED_ has the tracer turn its innermost span into an
 * async one, which keeps its start and its arguments.
 */
#include "usdt/inject/stack.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_CAPACITY 8
#define MAX_DEPTH 4096

enum place {
    STACKED,
    LIFTED,
    UNSEEN
};

struct entry {
    const struct domain *domain;
    uint64_t tag, id;
    int level;
    enum place place;
    char name[NAME_SIZE]; /* the end repeats it, for a tracer that came after the begin */
};

static _Thread_local struct {
    struct entry *entries;
    size_t count, capacity;
    uint64_t overflow; /* ranges above `entries`, which pair by nesting alone */
} stack;
static pthread_key_t owner;
static bool has_owner;

static void release(void *entries)
{
    free(entries);
    memset(&stack, 0, sizeof stack);
}

__attribute__((constructor)) static void free_with_threads(void)
{
    has_owner = pthread_key_create(&owner, release) == 0;
}

static bool make_room(void)
{
    size_t capacity = stack.capacity ? 2 * stack.capacity : FIRST_CAPACITY;

    if (stack.count < stack.capacity)
        return true;
    if (stack.overflow || capacity > MAX_DEPTH)
        return false;
    int saved = errno;
    struct entry *entries = realloc(stack.entries, capacity * sizeof *entries);
    if (entries) {
        stack.entries = entries;
        stack.capacity = capacity;
        if (has_owner)
            pthread_setspecific(owner, entries);
    }
    errno = saved;
    return entries != NULL;
}

static struct entry *innermost(const struct domain *domain)
{
    for (size_t i = stack.count; i > 0; i--) {
        if (stack.entries[i - 1].domain == domain)
            return &stack.entries[i - 1];
    }
    return NULL;
}

static int next_level(const struct domain *domain)
{
    const struct entry *below = innermost(domain);

    return (int)(((below ? below->level + 1U : 0) + stack.overflow) & INT32_MAX);
}

static int add(const struct domain *domain, const char *name, uint64_t tag, enum place place)
{
    int level = next_level(domain);

    if (!make_room()) {
        stack.overflow++;
        return level;
    }
    struct entry *entry = &stack.entries[stack.count++];
    entry->domain = domain;
    entry->tag = tag;
    entry->level = level;
    entry->place = place;
    name_copy(entry->name, name);
    return level;
}

int stack_push(const struct note *note, uint64_t tag)
{
    int level = add(note->domain, note->name, tag, STACKED);

    marker_fire(TRACEBPF_BEGIN_ | TRACEBPF_SCOPED_, note->domain, note->name, 0);
    for (size_t i = 0; i < MAX_VALUES; i++)
        value_fire(&note->values[i]);
    return level;
}

void stack_push_unseen(const struct domain *domain)
{
    add(domain, NULL, 0, UNSEEN);
    if (stack.overflow)
        marker_fire(TRACEBPF_BEGIN_ | TRACEBPF_SCOPED_, domain, NULL, 0);
}

static void lift_those_above(const struct entry *ended)
{
    for (struct entry *entry = &stack.entries[stack.count - 1]; entry > ended; entry--) {
        if (entry->place != STACKED)
            continue;
        entry->place = LIFTED;
        entry->id = marker_new_id();
        marker_fire(TRACEBPF_ASYNC_BEGIN_ | TRACEBPF_SCOPED_, entry->domain, entry->name,
                    entry->id);
    }
}

int stack_pop(const struct domain *domain)
{
    if (stack.overflow) {
        stack.overflow--;
        marker_fire(TRACEBPF_END_ | TRACEBPF_SCOPED_, domain, NULL, 0);
        return next_level(domain);
    }
    struct entry *entry = innermost(domain);
    if (!entry)
        return -1;
    if (entry->place == STACKED) {
        lift_those_above(entry);
        marker_fire(TRACEBPF_END_ | TRACEBPF_SCOPED_, domain, entry->name, 0);
    } else if (entry->place == LIFTED) {
        marker_fire(TRACEBPF_ASYNC_END_, domain, entry->name, entry->id);
    }
    int level = entry->level;
    memmove(entry, entry + 1, (size_t)(&stack.entries[--stack.count] - entry) * sizeof *entry);
    return level;
}

bool stack_is_innermost(const struct domain *domain, uint64_t tag)
{
    const struct entry *entry = stack.overflow ? NULL : innermost(domain);

    if (!entry || entry->place != STACKED || (tag && entry->tag != tag))
        return false;
    while (++entry < stack.entries + stack.count) {
        if (entry->place == STACKED)
            return false;
    }
    return true;
}
