/* SPDX-License-Identifier: MIT */
/* What NVTX and ITT have in common, in terms of our markers. */
#ifndef USDT_INJECT_MARKERS_H
#define USDT_INJECT_MARKERS_H

#include "usdt/inject/registry.h"
#include "usdt/tracebpf.h"

/* With the NUL. More than the tracer shows of a name, since all of it tells it from others. */
#define NAME_SIZE (TRACEBPF_TEXT_MAX_ + 2)
#define MAX_VALUES 2
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Lasts for good, and its address identifies it. */
struct domain {
    const char *name;
};

/* An argument. `kind` is TRACEBPF_ARG_INT_, _DOUBLE_ or _STR_, or 0 for none. */
struct value {
    unsigned kind;
    const char *key, *text;
    uint64_t bits;
    char digits[sizeof "18446744073709551615"]; /* stands in for a NULL `text` */
};

struct note {
    const struct domain *domain;
    const char *name;
    struct value values[MAX_VALUES];
};

const struct domain *domain_named(enum key_kind kind, const char *name);

struct value value_signed(const char *key, int64_t number);
struct value value_unsigned(const char *key, uint64_t number);
struct value value_real(const char *key, double number);
struct value value_text(const char *key, const char *text);

/* Puts it on the innermost span. */
void value_fire(const struct value *value);

/* A name that does not fit keeps its start and its end. */
void name_copy(char copy[NAME_SIZE], const char *name);

/* For this thread, or for another as of its next marker. */
void thread_name_set(uint32_t tid, const char *name);

/* Fires a marker, once the tracer knows the thread's name. */
void marker_fire(unsigned kind, const struct domain *domain, const char *name, uint64_t id);

void marker_instant(const struct note *note);
uint64_t marker_new_id(void);

/* Ranges that may overlap and cross threads. `restarts`: whether to do so if the key is open. */
void range_start(const struct key *key, const struct note *note, bool restarts);
void range_end(const struct key *key);

#endif
