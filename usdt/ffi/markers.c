/* SPDX-License-Identifier: MIT */
#include "usdt/tracebpf-markers.h"
#include "usdt/tracebpf.h"

#include <stddef.h>

/* Names no calling function, since the caller may be an interpreter: spans pair by nesting alone.
 */
#define SPAN_MARKER(kind, name, group, text) \
    TRACEBPF_IF_(tracebpf_fire_(kind, NULL, name, group, text, 0))

int tracebpf_enabled(void)
{
    return TRACEBPF_ENABLED() != 0;
}

void tracebpf_begin(const char *name)
{
    SPAN_MARKER(TRACEBPF_BEGIN_, name, NULL, NULL);
}

void tracebpf_end(void)
{
    SPAN_MARKER(TRACEBPF_END_, NULL, NULL, NULL);
}

void tracebpf_begin_ex(const char *name, const char *group, const char *text)
{
    SPAN_MARKER(TRACEBPF_BEGIN_, name, group, text);
}

void tracebpf_end_ex(const char *name, const char *group, const char *text)
{
    SPAN_MARKER(TRACEBPF_END_, name, group, text);
}

void tracebpf_arg_int(const char *key, int64_t value)
{
    TRACEBPF_ARG_INT(key, value);
}

void tracebpf_arg_double(const char *key, double value)
{
    TRACEBPF_ARG_DOUBLE(key, value);
}

void tracebpf_arg_str(const char *key, const char *value)
{
    TRACEBPF_ARG_STR(key, value);
}

void tracebpf_async_begin(const char *name, uint64_t id)
{
    TRACEBPF_ASYNC_BEGIN(name, id);
}

void tracebpf_async_end(const char *name, uint64_t id)
{
    TRACEBPF_ASYNC_END(name, id);
}

void tracebpf_timer_start(const char *name, const char *key)
{
    TRACEBPF_TIMER_START(name, key);
}

void tracebpf_timer_stop(const char *name, const char *key)
{
    TRACEBPF_TIMER_STOP(name, key);
}

void tracebpf_instant(const char *name)
{
    TRACEBPF_INSTANT(name);
}

void tracebpf_log(const char *line)
{
    /* Not TRACEBPF_LOG, whose formatting is unsafe in a signal handler. */
    TRACEBPF_TEXT_(TRACEBPF_LOG_, NULL, line);
}

void tracebpf_counter(const char *name, double value)
{
    TRACEBPF_COUNTER(name, value);
}

void tracebpf_counter_int(const char *name, int64_t value)
{
    TRACEBPF_COUNTER(name, value);
}

void tracebpf_flow_out(uint64_t id)
{
    TRACEBPF_FLOW_OUT(id);
}

void tracebpf_flow_in(uint64_t id)
{
    TRACEBPF_FLOW_IN(id);
}

void tracebpf_pause(void)
{
    TRACEBPF_PAUSE();
}

void tracebpf_resume(void)
{
    TRACEBPF_RESUME();
}

void tracebpf_snapshot(const char *reason)
{
    TRACEBPF_SNAPSHOT(reason);
}
