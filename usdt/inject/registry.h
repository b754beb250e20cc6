/* SPDX-License-Identifier: MIT */
/* What the whole process shares: strings, handles and open ranges, behind one lock. */
#ifndef USDT_INJECT_REGISTRY_H
#define USDT_INJECT_REGISTRY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum key_kind {
    KEY_NVTX_DOMAIN,
    KEY_NVTX_CATEGORY,
    KEY_NVTX_RANGE,
    KEY_ITT_DOMAIN,
    KEY_ITT_DOMAIN_HANDLE,
    KEY_ITT_STRING_HANDLE,
    KEY_ITT_COUNTER_HANDLE,
    KEY_ITT_COUNTER,
    KEY_ITT_EVENT_NAME,
    KEY_ITT_EVENT_NUMBER,
    KEY_ITT_EVENT,
    KEY_ITT_TASK,
    KEY_ITT_REGION,
    KEY_ITT_FRAME,
    KEY_THREAD_NAME,
};

/* No padding, as keys are compared by their bytes. */
struct key {
    uint64_t kind;
    const void *owner;
    uint64_t id[3];
};

/* The one lasting copy of a string. NULL for NULL, or if memory has run out. */
const char *registry_string(const char *string);

/* A lasting record, which is made from `first` if it is new. NULL if memory has run out. */
void *registry_keep(const struct key *key, const void *first, size_t size);
void *registry_find(const struct key *key);

/*
 * Records that come and go, of which only the newest MAX_PASSING are kept. If the key has one
 * already, registry_put() returns false, and copies it to `value`.
 */
#define MAX_PASSING 131072
bool registry_put(const struct key *key, void *value, size_t size);
bool registry_take(const struct key *key, void *value, size_t size);

#endif
