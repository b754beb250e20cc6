/* SPDX-License-Identifier: MIT */
/* The layouts of ITT's ABI. A module makes handles itself until it has loaded this library. */
#ifndef USDT_INJECT_ITT_H
#define USDT_INJECT_ITT_H

#include "usdt/inject/markers.h"

#include <pthread.h>

struct itt_domain {
    volatile int enabled;
    const char *name;
    void *wide_name;
    int spare;
    const struct domain *_Atomic ours; /* a field that is set aside for the collector */
    void *next;
};

struct itt_string {
    const char *text;
    void *wide_text;
    int spare;
    void *spare_pointer, *next;
};

struct itt_counter {
    const char *name;
    void *wide_name;
    const char *domain;
    void *wide_domain;
    int type;
};

struct itt_id {
    uint64_t words[3];
};

enum itt_type {
    ITT_U64 = 1,
    ITT_I64,
    ITT_U32,
    ITT_I32,
    ITT_U16,
    ITT_I16,
    ITT_FLOAT,
    ITT_DOUBLE
};

typedef void (*itt_callback)(void);

struct itt_slot {
    const char *name;
    itt_callback *pointer;
    itt_callback first_call, fallback;
    int group;
};

/* The start of a module's state. */
struct itt_module {
    unsigned char magic[8];
    unsigned long version[3];
    long flags[3];
    pthread_mutex_t mutex;
    void *library, *error_handler, *paths;
    struct itt_slot *slots; /* up to one with no name */
};

/* One of our functions, by its name less "__itt_". Lists end with one that has no name. */
struct itt_function {
    const char *name;
    itt_callback function;
};

#define ITT_FUNCTION(name, function)   \
    {                                  \
        name, (itt_callback)(function) \
    }

extern const struct itt_function itt_value_functions[];

const struct domain *itt_domain_of(struct itt_domain *handle);

static inline const char *itt_text(const struct itt_string *string)
{
    return string ? string->text : NULL;
}

/* 0 for the null id. */
static inline uint64_t itt_tag(struct itt_id id)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);

    return (id.words[0] * odd + id.words[1]) * odd + id.words[2];
}

#endif
