/* SPDX-License-Identifier: MIT */
/* usdt/tracebpf/package.h says what TRACEBPF_SCOPED_ means on other kinds than begins and ends. */
#include "usdt/inject/markers.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

struct open_range {
    const struct domain *domain;
    uint64_t id;
    char name[NAME_SIZE];
};

/* Rises whenever a thread is named, so that each looks for a name left for it. */
static atomic_uint namings;
static _Thread_local struct {
    const char *name;
    unsigned namings;
    bool told;
} self;

const struct domain *domain_named(enum key_kind kind, const char *name)
{
    static const struct domain nameless;
    struct domain first = {registry_string(name)};
    const struct domain *domain =
        registry_keep(&(struct key){kind, first.name, {0}}, &first, sizeof first);

    return domain ? domain : &nameless;
}

struct value value_signed(const char *key, int64_t number)
{
    return (struct value){.kind = TRACEBPF_ARG_INT_, .key = key, .bits = (uint64_t)number};
}

/* Our integers are signed, so the largest become text rather than negative. */
struct value value_unsigned(const char *key, uint64_t number)
{
    struct value value = {.kind = TRACEBPF_ARG_STR_, .key = key};

    if (number <= INT64_MAX)
        return value_signed(key, (int64_t)number);
    snprintf(value.digits, sizeof value.digits, "%" PRIu64, number);
    return value;
}

struct value value_real(const char *key, double number)
{
    return (struct value){.kind = TRACEBPF_ARG_DOUBLE_, .key = key, .bits = TRACEBPF_REAL_(number)};
}

struct value value_text(const char *key, const char *text)
{
    return (struct value){.kind = TRACEBPF_ARG_STR_, .key = key, .text = text};
}

static void fire_value(const struct value *value, unsigned flags)
{
    const char *text = value->text ? value->text : value->digits;

    if (value->kind)
        TRACEBPF_FIRE_FOR_CALLER_(value->kind | flags, value->key, NULL,
                                  value->kind == TRACEBPF_ARG_STR_ ? text : NULL, value->bits);
}

void value_fire(const struct value *value)
{
    fire_value(value, 0);
}

void name_copy(char copy[NAME_SIZE], const char *name)
{
    size_t whole = name ? strlen(name) : 0;
    size_t size = whole < NAME_SIZE ? whole : NAME_SIZE - 1;

    if (size)
        memcpy(copy, name, size);
    if (size < whole)
        memcpy(copy + size / 2, name + whole - size / 2, size / 2);
    copy[size] = 0;
}

static void emit_thread_name(void)
{
    unsigned latest = namings;

    if (self.namings != latest) {
        struct key key = {KEY_THREAD_NAME, NULL, {(uint64_t)syscall(SYS_gettid)}};

        self.namings = latest;
        if (registry_take(&key, &self.name, sizeof self.name))
            self.told = false;
    }
    bool traced = TRACEBPF_ENABLED();
    if (traced && self.name && !self.told)
        TRACEBPF_FIRE_FOR_CALLER_(TRACEBPF_INSTANT_ | TRACEBPF_SCOPED_, self.name, NULL, NULL, 0);
    self.told = traced;
}

/* Not through prctl(): ps and pkill would then know the program by another name. */
void thread_name_set(uint32_t tid, const char *name)
{
    struct key key = {KEY_THREAD_NAME, NULL, {tid ? tid : (uint64_t)syscall(SYS_gettid)}};
    const char *kept = registry_string(name);
    const char *earlier;

    if (!kept)
        return;
    registry_take(&key, &earlier, sizeof earlier);
    registry_put(&key, &kept, sizeof kept);
    namings++;
    emit_thread_name();
}

/* All our stack spans pass for scopes, so a program's own ends never close one. */
void marker_fire(unsigned kind, const struct domain *domain, const char *name, uint64_t id)
{
    emit_thread_name();
    TRACEBPF_FIRE_FOR_CALLER_(kind, name && *name ? name : "(unnamed)", domain->name, NULL, id);
}

static void fire_with_values(unsigned kind, const struct note *note, uint64_t id)
{
    for (size_t i = 0; i < MAX_VALUES; i++)
        fire_value(&note->values[i], TRACEBPF_SCOPED_);
    marker_fire(kind, note->domain, note->name, id);
}

void marker_instant(const struct note *note)
{
    fire_with_values(TRACEBPF_INSTANT_, note, 0);
}

uint64_t marker_new_id(void)
{
    static atomic_uint_fast64_t last;

    return ++last;
}

void range_start(const struct key *key, const struct note *note, bool restarts)
{
    struct open_range range = {note->domain, key->kind == KEY_NVTX_RANGE ? key->id[0] : 0, ""};
    struct open_range earlier;

    /* With the same id, the tracer flags the earlier range at once. */
    if (restarts && registry_take(key, &earlier, sizeof earlier))
        range.id = earlier.id;
    if (!range.id)
        range.id = marker_new_id();
    name_copy(range.name, note->name);
    /* The end has only the copy, and pairs by name. */
    struct note copied = *note;
    copied.name = note->name ? range.name : NULL;
    if (registry_put(key, &range, sizeof range))
        fire_with_values(TRACEBPF_ASYNC_BEGIN_, &copied, range.id);
}

void range_end(const struct key *key)
{
    struct open_range range;

    if (registry_take(key, &range, sizeof range))
        marker_fire(TRACEBPF_ASYNC_END_, range.domain, range.name, range.id);
}
