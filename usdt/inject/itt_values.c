/* SPDX-License-Identifier: MIT */
/* ITT's metadata, which become arguments, and its counters. */
#include "usdt/inject/itt.h"
#include "usdt/inject/stack.h"

#include <stdatomic.h>
#include <stdio.h>

#define TEXT_SIZE (TRACEBPF_TEXT_MAX_ + 2)

static struct value value_of(const char *key, int type, const void *data)
{
    switch (type) {
    case ITT_U64:
        return value_unsigned(key, *(const uint64_t *)data);
    case ITT_I64:
        return value_signed(key, *(const int64_t *)data);
    case ITT_U32:
        return value_signed(key, *(const uint32_t *)data);
    case ITT_I32:
        return value_signed(key, *(const int32_t *)data);
    case ITT_U16:
        return value_signed(key, *(const uint16_t *)data);
    case ITT_I16:
        return value_signed(key, *(const int16_t *)data);
    case ITT_FLOAT:
        return value_real(key, *(const float *)data);
    case ITT_DOUBLE:
        return value_real(key, *(const double *)data);
    default:
        return (struct value){0};
    }
}

/* Arguments go on the innermost span, so metadata for any other is left out. */
static bool takes_metadata(struct itt_domain *domain, struct itt_id id)
{
    return TRACEBPF_ENABLED() && stack_is_innermost(itt_domain_of(domain), itt_tag(id));
}

static void metadata_add(struct itt_domain *domain, struct itt_id id, const struct itt_string *key,
                         int type, size_t count, const void *data)
{
    if (count != 1 || !data || !itt_text(key) || !takes_metadata(domain, id))
        return;
    struct value value = value_of(key->text, type, data);
    value_fire(&value);
}

/* Programs pass both 0 and -1 for a string that ends in a NUL. */
static void metadata_str_add(struct itt_domain *domain, struct itt_id id,
                             const struct itt_string *key, const char *data, size_t size)
{
    char text[TEXT_SIZE];

    if (!data || !itt_text(key) || !takes_metadata(domain, id))
        return;
    snprintf(text, sizeof text, "%.*s", (int)(size && size < TEXT_SIZE ? size : TEXT_SIZE), data);
    struct value value = value_text(key->text, text);
    value_fire(&value);
}

static struct itt_counter *counter_create_typed(const char *name, const char *domain, int type)
{
    struct itt_counter first = {
        .name = registry_string(name), .domain = registry_string(domain), .type = type};
    struct key key = {
        KEY_ITT_COUNTER_HANDLE, first.name, {(uintptr_t)first.domain, (uint64_t)type}};

    return first.name ? registry_keep(&key, &first, sizeof first) : NULL;
}

static struct itt_counter *counter_create(const char *name, const char *domain)
{
    return counter_create_typed(name, domain, ITT_U64);
}

static struct itt_counter *counter_create_v3(struct itt_domain *domain, const char *name, int type)
{
    return counter_create_typed(name, itt_domain_of(domain)->name, type);
}

/* By name, since a module may have made a handle of its own for the same counter. */
static atomic_uint_fast64_t *total_of(const struct itt_counter *counter)
{
    struct key key = {KEY_ITT_COUNTER,
                      registry_string(counter->name),
                      {(uintptr_t)registry_string(counter->domain)}};

    return registry_keep(&key, &(uint64_t){0}, sizeof(uint64_t));
}

static void plot(const struct itt_counter *counter, unsigned kind, uint64_t bits)
{
    marker_fire(kind, &(struct domain){counter->domain}, counter->name, bits);
}

static void counter_set_value(const struct itt_counter *counter, const void *data)
{
    if (!counter || !data)
        return;
    struct value value = value_of(NULL, counter->type ? counter->type : ITT_U64, data);
    if (value.kind == TRACEBPF_ARG_STR_)
        value = value_real(NULL, (double)*(const uint64_t *)data);
    atomic_uint_fast64_t *total = value.kind == TRACEBPF_ARG_INT_ ? total_of(counter) : NULL;
    if (total)
        *total = value.bits;
    if (value.kind)
        plot(counter,
             value.kind == TRACEBPF_ARG_INT_ ? TRACEBPF_COUNTER_INT_ : TRACEBPF_COUNTER_DOUBLE_,
             value.bits);
}

static void counter_inc_delta(const struct itt_counter *counter, uint64_t delta)
{
    atomic_uint_fast64_t *total = counter ? total_of(counter) : NULL;

    if (total)
        plot(counter, TRACEBPF_COUNTER_INT_, atomic_fetch_add(total, delta) + delta);
}

static void counter_inc_delta_v3(struct itt_domain *domain, const struct itt_string *name,
                                 uint64_t delta)
{
    counter_inc_delta(counter_create_v3(domain, itt_text(name), ITT_U64), delta);
}

static void counter_dec_delta(const struct itt_counter *counter, uint64_t delta)
{
    counter_inc_delta(counter, -delta);
}

static void counter_inc(const struct itt_counter *counter)
{
    counter_inc_delta(counter, 1);
}

static void counter_dec(const struct itt_counter *counter)
{
    counter_dec_delta(counter, 1);
}

static void counter_dec_delta_v3(struct itt_domain *domain, const struct itt_string *name,
                                 uint64_t delta)
{
    counter_inc_delta_v3(domain, name, -delta);
}

static void counter_inc_v3(struct itt_domain *domain, const struct itt_string *name)
{
    counter_inc_delta_v3(domain, name, 1);
}

static void counter_dec_v3(struct itt_domain *domain, const struct itt_string *name)
{
    counter_dec_delta_v3(domain, name, 1);
}

const struct itt_function itt_value_functions[] = {
    ITT_FUNCTION("metadata_add", metadata_add),
    ITT_FUNCTION("metadata_str_add", metadata_str_add),
    ITT_FUNCTION("counter_create", counter_create),
    ITT_FUNCTION("counter_create_typed", counter_create_typed),
    ITT_FUNCTION("counter_create_v3", counter_create_v3),
    ITT_FUNCTION("counter_set_value", counter_set_value),
    ITT_FUNCTION("counter_set_value_v3", counter_set_value),
    ITT_FUNCTION("counter_inc", counter_inc),
    ITT_FUNCTION("counter_dec", counter_dec),
    ITT_FUNCTION("counter_inc_delta", counter_inc_delta),
    ITT_FUNCTION("counter_dec_delta", counter_dec_delta),
    ITT_FUNCTION("counter_inc_v3", counter_inc_v3),
    ITT_FUNCTION("counter_dec_v3", counter_dec_v3),
    ITT_FUNCTION("counter_inc_delta_v3", counter_inc_delta_v3),
    ITT_FUNCTION("counter_dec_delta_v3", counter_dec_delta_v3),
    {0},
};
