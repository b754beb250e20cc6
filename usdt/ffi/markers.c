/* SPDX-License-Identifier: MIT */
#include "usdt/tracebpf-markers.h"
#include "usdt/tracebpf.h"

#include <stddef.h>

/* These markers have no sites, since the caller may be an interpreter: spans pair by nesting. */
#define FIRE(kind, name, text, value) TRACEBPF_FIRE_FOR_CALLER_(kind, name, NULL, text, value)

int tracebpf_enabled(void)
{
    return TRACEBPF_ENABLED() != 0;
}

void tracebpf_begin(const char *name)
{
    TRACEBPF_FIRE_FOR_CALLER_(TRACEBPF_BEGIN_, name, NULL, NULL, 0);
}

void tracebpf_end(void)
{
    TRACEBPF_FIRE_FOR_CALLER_(TRACEBPF_END_, NULL, NULL, NULL, 0);
}

void tracebpf_begin_ex(const char *name, const char *group, const char *text)
{
    TRACEBPF_FIRE_FOR_CALLER_(TRACEBPF_BEGIN_, name, group, text, 0);
}

void tracebpf_end_ex(const char *name, const char *group, const char *text)
{
    TRACEBPF_FIRE_FOR_CALLER_(TRACEBPF_END_, name, group, text, 0);
}

void tracebpf_arg_int(const char *key, int64_t value)
{
    FIRE(TRACEBPF_ARG_INT_, key, NULL, (uint64_t)value);
}

void tracebpf_arg_double(const char *key, double value)
{
    FIRE(TRACEBPF_ARG_DOUBLE_, key, NULL, tracebpf_bits_(value));
}

void tracebpf_arg_str(const char *key, const char *value)
{
    FIRE(TRACEBPF_ARG_STR_, key, value, 0);
}

void tracebpf_async_begin(const char *name, uint64_t id)
{
    FIRE(TRACEBPF_ASYNC_BEGIN_, name, NULL, id);
}

void tracebpf_async_end(const char *name, uint64_t id)
{
    FIRE(TRACEBPF_ASYNC_END_, name, NULL, id);
}

void tracebpf_async_enter(const char *name, uint64_t id)
{
    FIRE(TRACEBPF_ASYNC_ENTER_, name, NULL, id);
}

void tracebpf_async_leave(void)
{
    FIRE(TRACEBPF_ASYNC_LEAVE_, NULL, NULL, 0);
}

void tracebpf_timer_start(const char *name, const char *key)
{
    FIRE(TRACEBPF_TIMER_START_, name, key, 0);
}

void tracebpf_timer_stop(const char *name, const char *key)
{
    FIRE(TRACEBPF_TIMER_STOP_, name, key, 0);
}

void tracebpf_instant(const char *name)
{
    FIRE(TRACEBPF_INSTANT_, name, NULL, 0);
}

void tracebpf_log(const char *line)
{
    FIRE(TRACEBPF_LOG_, NULL, line, 0);
}

void tracebpf_counter(const char *name, double value)
{
    FIRE(TRACEBPF_COUNTER_DOUBLE_, name, NULL, tracebpf_bits_(value));
}

void tracebpf_counter_int(const char *name, int64_t value)
{
    FIRE(TRACEBPF_COUNTER_INT_, name, NULL, (uint64_t)value);
}

void tracebpf_flow_out(uint64_t id)
{
    FIRE(TRACEBPF_FLOW_OUT_, NULL, NULL, id);
}

void tracebpf_flow_in(uint64_t id)
{
    FIRE(TRACEBPF_FLOW_IN_, NULL, NULL, id);
}

void tracebpf_pause(void)
{
    FIRE(TRACEBPF_PAUSE_, NULL, NULL, 0);
}

void tracebpf_resume(void)
{
    FIRE(TRACEBPF_RESUME_, NULL, NULL, 0);
}

void tracebpf_snapshot(const char *reason)
{
    FIRE(TRACEBPF_SNAPSHOT_, reason, NULL, 0);
}
