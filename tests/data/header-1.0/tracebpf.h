/* SPDX-License-Identifier: MIT */
/*
 * tracebpf markers: leave them compiled in, and trace with `sudo tracebpf -p PID`.
 *
 * There is nothing to link or initialise. Untraced, a marker tests one semaphore and does not
 * evaluate its arguments. -DTRACEBPF_DISABLE compiles every marker out, as does any platform
 * other than Linux on x86-64 or arm64. Names that end in an underscore or start with
 * tracebpf_v1_ are internal.
 */
#ifndef TRACEBPF_H
#define TRACEBPF_H

/* Spans on this thread's stack. In TRACEBPF_END_EX, NULL keeps the field that the begin set. */
#define TRACEBPF_BEGIN(name) TRACEBPF_IF_(TRACEBPF_NAMED_(TRACEBPF_BEGIN_, name))
#define TRACEBPF_END() TRACEBPF_IF_(tracebpf_named_(TRACEBPF_END_, __func__, TRACEBPF_NULL_))
#define TRACEBPF_BEGIN_EX(name, group, text) \
    TRACEBPF_IF_(tracebpf_fire_(TRACEBPF_BEGIN_, __func__, name, group, text, 0))
#define TRACEBPF_END_EX(name, group, text) \
    TRACEBPF_IF_(tracebpf_fire_(TRACEBPF_END_, __func__, name, group, text, 0))
#define TRACEBPF_BEGINF(...) TRACEBPF_IF_(tracebpf_format_(TRACEBPF_BEGIN_, __func__, __VA_ARGS__))

/* Spans that end with the enclosing block. */
#define TRACEBPF_SCOPE(name)                                                         \
    TRACEBPF_GUARD_(TRACEBPF_NAMED_(TRACEBPF_ENTER_, name), TRACEBPF_LITERAL_(name), \
                    TRACEBPF_KEEP_(name), TRACEBPF_NULL_)
#define TRACEBPF_SCOPE_EX(name, group, text)                                            \
    TRACEBPF_GUARD_(tracebpf_fire_(TRACEBPF_ENTER_, __func__, name, group, text, 0), 0, \
                    TRACEBPF_KEEP_(name), TRACEBPF_KEEP_(group))
#define TRACEBPF_SCOPEF(...)                                                                     \
    TRACEBPF_GUARD_(tracebpf_format_(TRACEBPF_ENTER_, __func__, __VA_ARGS__), 0, TRACEBPF_NULL_, \
                    TRACEBPF_NULL_)
#define TRACEBPF_FUNCTION()                                                                  \
    TRACEBPF_GUARD_(tracebpf_named_(TRACEBPF_ENTER_ | TRACEBPF_INLINE_, __func__, __func__), \
                    TRACEBPF_INLINE_, __func__, TRACEBPF_NULL_)

/* Values on the innermost span. */
#define TRACEBPF_ARG_INT(key, value) TRACEBPF_VALUE_(TRACEBPF_ARG_INT_, key, TRACEBPF_INT_(value))
#define TRACEBPF_ARG_DOUBLE(key, value) \
    TRACEBPF_VALUE_(TRACEBPF_ARG_DOUBLE_, key, TRACEBPF_REAL_(value))
#define TRACEBPF_ARG_STR(key, value) TRACEBPF_TEXT_(TRACEBPF_ARG_STR_, key, value)

/* Spans that may overlap and cross threads, paired within the process by name and id or key. */
#define TRACEBPF_ASYNC_BEGIN(name, id) \
    TRACEBPF_VALUE_(TRACEBPF_ASYNC_BEGIN_, name, TRACEBPF_ID_(id))
#define TRACEBPF_ASYNC_END(name, id) TRACEBPF_VALUE_(TRACEBPF_ASYNC_END_, name, TRACEBPF_ID_(id))
#define TRACEBPF_TIMER_START(name, key) TRACEBPF_TEXT_(TRACEBPF_TIMER_START_, name, key)
#define TRACEBPF_TIMER_STOP(name, key) TRACEBPF_TEXT_(TRACEBPF_TIMER_STOP_, name, key)

/* A point in time, a line of data inside the current span, and a plotted number. */
#define TRACEBPF_INSTANT(name) TRACEBPF_IF_(TRACEBPF_NAMED_(TRACEBPF_INSTANT_, name))
#define TRACEBPF_LOG(...) TRACEBPF_IF_(tracebpf_format_(TRACEBPF_LOG_, TRACEBPF_NULL_, __VA_ARGS__))
#define TRACEBPF_COUNTER(name, value)                                                            \
    TRACEBPF_VALUE_(TRACEBPF_IS_REAL_(value) ? TRACEBPF_COUNTER_DOUBLE_ : TRACEBPF_COUNTER_INT_, \
                    name, TRACEBPF_IS_REAL_(value) ? TRACEBPF_REAL_(value) : TRACEBPF_INT_(value))

/* An arrow from the current span to another. Ids are trace-wide, so never use pointers. */
#define TRACEBPF_FLOW_OUT(id) TRACEBPF_VALUE_(TRACEBPF_FLOW_OUT_, TRACEBPF_NULL_, TRACEBPF_ID_(id))
#define TRACEBPF_FLOW_IN(id) TRACEBPF_VALUE_(TRACEBPF_FLOW_IN_, TRACEBPF_NULL_, TRACEBPF_ID_(id))

/* The attached tracer leaves out this process's spans that begin between these two. */
#define TRACEBPF_PAUSE() TRACEBPF_VALUE_(TRACEBPF_PAUSE_, TRACEBPF_NULL_, 0)
#define TRACEBPF_RESUME() TRACEBPF_VALUE_(TRACEBPF_RESUME_, TRACEBPF_NULL_, 0)

/* Marks a moment worth keeping. */
#define TRACEBPF_SNAPSHOT(reason) TRACEBPF_IF_(TRACEBPF_NAMED_(TRACEBPF_SNAPSHOT_, reason))

/* Non-zero while a tracer is attached. */
#define TRACEBPF_ENABLED() TRACEBPF_ENABLED_()

#include "tracebpf/abi.h"

/* Shared by the live and the compiled-out forms. */

#ifdef __cplusplus
#define TRACEBPF_NULL_ nullptr
#define TRACEBPF_CAST_(type, value) static_cast<type>(value)
#define TRACEBPF_ADDRESS_(pointer) reinterpret_cast<__UINTPTR_TYPE__>(pointer)
#else
#define TRACEBPF_NULL_ ((const char *)0)
#define TRACEBPF_CAST_(type, value) ((type)(value))
#define TRACEBPF_ADDRESS_(pointer) ((__UINTPTR_TYPE__)(pointer))
#endif

#define TRACEBPF_IF_(call)       \
    do {                         \
        if (TRACEBPF_ENABLED_()) \
            call;                \
    } while (0)
#define TRACEBPF_NAMED_(head, name) \
    tracebpf_named_((head) | TRACEBPF_LITERAL_(name), __func__, name)
#define TRACEBPF_VALUE_(head, name, value)                                              \
    TRACEBPF_IF_(tracebpf_fire_((head) | TRACEBPF_LITERAL_(name), TRACEBPF_NULL_, name, \
                                TRACEBPF_NULL_, TRACEBPF_NULL_, value))
#define TRACEBPF_TEXT_(head, name, text) \
    TRACEBPF_IF_(tracebpf_fire_(head, TRACEBPF_NULL_, name, TRACEBPF_NULL_, text, 0))
#define TRACEBPF_ENTER_ (TRACEBPF_BEGIN_ | TRACEBPF_SCOPED_)

#if defined(TRACEBPF_DISABLE) || !defined(__linux__) || !defined(__GNUC__) || \
    !defined(__LP64__) || !(defined(__x86_64__) || defined(__AARCH64EL__))

/* Compiled out. Arguments stay in dead code, so that they count as used. */

#define TRACEBPF_ENABLED_() 0
#define TRACEBPF_GUARD_(enter, flags, name, group) TRACEBPF_IF_(enter)
#define TRACEBPF_IS_REAL_(value) 0
#define TRACEBPF_INT_(value) (value)
#define TRACEBPF_REAL_(value) (value)
#define TRACEBPF_ID_(value) (value)
#define tracebpf_named_(head, origin, name) (void)(name)
#define tracebpf_fire_(head, origin, name, group, text, value) \
    ((void)(name), (void)(group), (void)(text), (void)(value))
#define tracebpf_format_(head, origin, ...) tracebpf_ignore_(__VA_ARGS__)

#ifdef __GNUC__
__attribute__((unused, format(printf, 1, 2)))
#endif
static inline void
tracebpf_ignore_(const char *format, ...)
{
    (void)format;
}

#else

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>

#include "tracebpf/knock.h"

#define TRACEBPF_ENABLED_() __builtin_expect(tracebpf_v1_semaphore != 0, 0)
#define TRACEBPF_IS_REAL_(value) (__builtin_classify_type(value) == __builtin_classify_type(0.0))
#define TRACEBPF_ID_(value) ((uint64_t)(value))
#define TRACEBPF_INT_(value) TRACEBPF_CAST_(uint64_t, TRACEBPF_CAST_(int64_t, value))
#define TRACEBPF_REAL_(value) tracebpf_bits_(TRACEBPF_CAST_(double, value))

/* Only literals are read on trust. The kernel checks other strings, lest a bad pointer crash. */
#define TRACEBPF_LITERAL_(name) ((#name[0] == '"') * TRACEBPF_CONSTANT_(name) * TRACEBPF_INLINE_)
#define TRACEBPF_CONSTANT_(name) TRACEBPF_CAST_(unsigned, __builtin_constant_p(name))
#define TRACEBPF_KEEP_(name) (__builtin_constant_p(name) ? tracebpf_keep_(name) : TRACEBPF_NULL_)

#define TRACEBPF_JOIN_(a, b) a##b
#define TRACEBPF_UNIQUE_(counter) TRACEBPF_JOIN_(tracebpf_guard_, counter)
#define TRACEBPF_GUARD_(enter, flags, name, group)                                             \
    __attribute__((cleanup(tracebpf_leave_), unused)) struct tracebpf_scope_ TRACEBPF_UNIQUE_( \
        __COUNTER__) = {(TRACEBPF_ENABLED_() ? enter : (void)0, __func__), name, group, flags}

/* All constants, so an optimising compiler stores none of it. */
struct tracebpf_scope_ {
    const char *origin, *name, *group;
    unsigned flags;
};

TRACEBPF_HOT_ uint64_t tracebpf_bits_(double value)
{
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

TRACEBPF_HOT_ const char *tracebpf_keep_(const char *name)
{
    return name;
}

/* A short literal travels in registers, which spares the kernel a copy from user memory. */
TRACEBPF_HOT_ int tracebpf_pack_(uint64_t *words, const char *name)
{
    unsigned i;
    for (i = 0; i < TRACEBPF_INLINE_MAX_ && name[i]; i++)
        words[i / 8] |= TRACEBPF_CAST_(uint64_t, name[i] & 0xff) << (i % 8 * 8);
    return name[i] == 0;
}

TRACEBPF_COLD_ void tracebpf_publish_(unsigned kind, const char *origin, const char *name,
                                      const char *group, const char *text, uint64_t value)
{
    uint64_t words[3] = {0, 0, 0};
    uint64_t head;
    if (!(kind & TRACEBPF_INLINE_) || !name || !tracebpf_pack_(words, name)) {
        kind &= ~TRACEBPF_INLINE_;
        words[0] = TRACEBPF_ADDRESS_(group);
        words[1] = TRACEBPF_ADDRESS_(text);
    }
    head = TRACEBPF_ADDRESS_(origin) << 32 | (kind & ~TRACEBPF_OWN_STRINGS_);
    if ((kind & 0xff) == TRACEBPF_BEGIN_)
        tracebpf_v1_begin(name, head, value, words[0], words[1], words[2]);
    else if ((kind & 0xff) == TRACEBPF_END_)
        tracebpf_v1_end(name, head, value, words[0], words[1], words[2]);
    else
        tracebpf_v1_event(name, head, value, words[0], words[1], words[2]);
}

TRACEBPF_COLD_ void tracebpf_fire_(unsigned kind, const char *origin, const char *name,
                                   const char *group, const char *text, uint64_t value)
{
    const uint32_t wanted = tracebpf_v1_semaphore;
    if ((wanted & TRACEBPF_FAST_SITE_) &&
        !tracebpf_settle_(tracebpf_stamp_(0, kind, origin, name, group, text, value)))
        tracebpf_enter_(kind, origin, name, group, text, value);
    if (wanted & TRACEBPF_PUBLIC_SITES_)
        tracebpf_publish_(kind, origin, name, group, text, value);
}

TRACEBPF_HOT_ void tracebpf_short_(unsigned kind, const char *origin, const char *name)
{
    const int outcome = tracebpf_stamp_(1, kind, origin, name, TRACEBPF_NULL_, TRACEBPF_NULL_, 0);
    if (TRACEBPF_RARELY_(outcome == TRACEBPF_DECLINED_))
        tracebpf_fire_(kind, origin, name, TRACEBPF_NULL_, TRACEBPF_NULL_, 0);
    else
        tracebpf_settle_(outcome);
}

/* The two short cuts of --fast, which unlike the rest are compiled for speed. */
TRACEBPF_QUICK_ void tracebpf_short_end_(unsigned kind, const char *origin)
{
    tracebpf_short_(kind, origin, TRACEBPF_NULL_);
}

TRACEBPF_QUICK_ void tracebpf_short_named_(unsigned kind, const char *origin, const char *name)
{
    if (name)
        tracebpf_short_(kind, origin, name);
}

/* The commonest markers, with fewer arguments to set up at each call. */
TRACEBPF_COLD_ void tracebpf_named_(unsigned kind, const char *origin, const char *name)
{
    if ((tracebpf_v1_semaphore & TRACEBPF_PUBLIC_SITES_) || (kind & 0xff) > TRACEBPF_END_)
        tracebpf_fire_(kind, origin, name, TRACEBPF_NULL_, TRACEBPF_NULL_, 0);
    else if (name)
        tracebpf_short_named_(kind, origin, name);
    else
        tracebpf_short_end_(kind, origin);
}

__attribute__((format(printf, 3, 4))) TRACEBPF_COLD_ void
tracebpf_format_(unsigned kind, const char *origin, const char *format, ...)
{
    /* One byte past the limit tells the tracer that the text was cut. */
    char line[TRACEBPF_TEXT_MAX_ + 2];
    int saved = errno;
    va_list arguments;
    va_start(arguments, format);
    if (__builtin_vsnprintf(line, sizeof line, format, arguments) < 0)
        line[0] = 0;
    va_end(arguments);
    errno = saved;
    if (kind == TRACEBPF_LOG_)
        tracebpf_fire_(kind | TRACEBPF_OWN_TEXT_, origin, TRACEBPF_NULL_, TRACEBPF_NULL_, line, 0);
    else
        tracebpf_named_(kind | TRACEBPF_OWN_NAME_, origin, line);
}

TRACEBPF_HOT_ void tracebpf_leave_(const struct tracebpf_scope_ *scope)
{
    const unsigned kind = TRACEBPF_END_ | TRACEBPF_SCOPED_ | scope->flags;
    if (!TRACEBPF_ENABLED_())
        return;
    if (scope->group)
        tracebpf_fire_(kind, scope->origin, scope->name, scope->group, TRACEBPF_NULL_, 0);
    else
        tracebpf_named_(kind, scope->origin, scope->name);
}

#ifdef __cplusplus
extern "C++" {

/* Any string: a C string, or a class with data() and size(), which need not end in a NUL. */
struct tracebpf_view_ {
    const char *data;
    uint64_t size;
    bool sized;

    tracebpf_view_(const char *text) : data(text), size(0), sized(false)
    {
    }
    template <class Text, class = decltype(static_cast<const Text *>(nullptr)->size())>
    tracebpf_view_(const Text &text) : data(text.data()), size(text.size()), sized(true)
    {
    }
    template <uint64_t Capacity> const char *terminated(char (&copy)[Capacity]) const
    {
        if (!sized)
            return data;
        const uint64_t count = size < Capacity ? size : Capacity - 1;
        if (count)
            __builtin_memcpy(copy, data, count);
        copy[count] = 0;
        return copy;
    }
};

TRACEBPF_HOT_ const char *tracebpf_keep_(tracebpf_view_)
{
    return nullptr;
}

TRACEBPF_COLD_ void tracebpf_fire_(unsigned kind, const char *origin, tracebpf_view_ name,
                                   tracebpf_view_ group, tracebpf_view_ text, uint64_t value)
{
    char name_copy[TRACEBPF_NAME_MAX_ + 2];
    char group_copy[TRACEBPF_NAME_MAX_ + 2];
    char text_copy[TRACEBPF_TEXT_MAX_ + 2];
    kind |= (name.sized ? TRACEBPF_OWN_NAME_ : 0) | (group.sized ? TRACEBPF_OWN_GROUP_ : 0) |
            (text.sized ? TRACEBPF_OWN_TEXT_ : 0);
    tracebpf_fire_(kind, origin, name.terminated(name_copy), group.terminated(group_copy),
                   text.terminated(text_copy), value);
}

TRACEBPF_COLD_ void tracebpf_named_(unsigned kind, const char *origin, tracebpf_view_ name)
{
    char copy[TRACEBPF_NAME_MAX_ + 2];
    tracebpf_named_(kind | (name.sized ? TRACEBPF_OWN_NAME_ : 0), origin, name.terminated(copy));
}
}
#endif /* __cplusplus */

#endif /* compiled in */
#endif /* TRACEBPF_H */
