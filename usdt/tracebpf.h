/* SPDX-License-Identifier: MIT */
/*
 * tracebpf markers: leave them compiled in, and trace with `sudo tracebpf -p PID`.
 *
 * There is nothing to link or initialise. Untraced, a marker tests one semaphore and does not
 * evaluate its arguments. -DTRACEBPF_DISABLE compiles every marker out, as does any platform
 * other than Linux on x86-64 or arm64. Names that end in an underscore or start with
 * tracebpf_v2_ are internal.
 */
#ifndef TRACEBPF_H
#define TRACEBPF_H

/* Markers expand inside the program's functions, under whatever warnings the program asks for. */
#if defined(__GNUC__) && !defined(__clang_analyzer__)
#pragma GCC system_header
#endif

/*
 * Each `...` stands for one argument, except after a format. It lets that argument hold a comma,
 * as in label<int, long>().
 */

/* Spans on this thread's stack. In TRACEBPF_END_EX, NULL keeps the field that the begin set. */
#define TRACEBPF_BEGIN(/* name */...) TRACEBPF_IF_(TRACEBPF_OPEN_("B", 0U, (__VA_ARGS__)))
#define TRACEBPF_END() TRACEBPF_IF_(TRACEBPF_CLOSE_())
#define TRACEBPF_BEGIN_EX(name, group, /* text */...) \
    TRACEBPF_IF_(TRACEBPF_FIRE_("B", TRACEBPF_BEGIN_, (name), (group), (__VA_ARGS__), 0))
#define TRACEBPF_END_EX(name, group, /* text */...) \
    TRACEBPF_IF_(TRACEBPF_FIRE_("E", TRACEBPF_END_, (name), (group), (__VA_ARGS__), 0))
#define TRACEBPF_BEGINF(/* format, */...) \
    TRACEBPF_IF_(TRACEBPF_FORMAT_("B", TRACEBPF_BEGIN_, __VA_ARGS__))

/* Spans that end with the enclosing block. */
#define TRACEBPF_SCOPE(/* name */...)                                                    \
    TRACEBPF_GUARD_(TRACEBPF_OPEN_("S", TRACEBPF_SCOPED_, (__VA_ARGS__)), (__VA_ARGS__), \
                    TRACEBPF_NONE_, TRACEBPF_KEEP_((__VA_ARGS__)))
#define TRACEBPF_SCOPE_EX(name, group, /* text */...)                                        \
    TRACEBPF_GUARD_(TRACEBPF_FIRE_("S", TRACEBPF_BEGIN_ | TRACEBPF_SCOPED_, (name), (group), \
                                   (__VA_ARGS__), 0),                                        \
                    (name), (group), TRACEBPF_KEEP_((name)))
#define TRACEBPF_SCOPEF(/* format, */...)                                                   \
    TRACEBPF_GUARD_(TRACEBPF_FORMAT_("S", TRACEBPF_BEGIN_ | TRACEBPF_SCOPED_, __VA_ARGS__), \
                    TRACEBPF_NONE_, TRACEBPF_NONE_, TRACEBPF_NONE_)
#define TRACEBPF_FUNCTION() \
    TRACEBPF_GUARD_(TRACEBPF_OPEN_FUNCTION_(), TRACEBPF_NONE_, TRACEBPF_NONE_, __func__)

/* Values on the innermost span. */
#define TRACEBPF_ARG_INT(key, /* value */...) \
    TRACEBPF_VALUE_("A", TRACEBPF_ARG_INT_, (key), TRACEBPF_INT_((__VA_ARGS__)))
#define TRACEBPF_ARG_DOUBLE(key, /* value */...) \
    TRACEBPF_VALUE_("A", TRACEBPF_ARG_DOUBLE_, (key), TRACEBPF_REAL_((__VA_ARGS__)))
#define TRACEBPF_ARG_STR(key, /* value */...) \
    TRACEBPF_TEXT_("A", TRACEBPF_ARG_STR_, (key), (__VA_ARGS__))

/* Spans that may overlap and cross threads, paired within the process by name and id or key. */
#define TRACEBPF_ASYNC_BEGIN(name, /* id */...) \
    TRACEBPF_VALUE_("Y", TRACEBPF_ASYNC_BEGIN_, (name), TRACEBPF_ID_((__VA_ARGS__)))
#define TRACEBPF_ASYNC_END(name, /* id */...) \
    TRACEBPF_VALUE_("-", TRACEBPF_ASYNC_END_, (name), TRACEBPF_ID_((__VA_ARGS__)))
#define TRACEBPF_TIMER_START(name, /* key */...) \
    TRACEBPF_TEXT_("Y", TRACEBPF_TIMER_START_, (name), (__VA_ARGS__))
#define TRACEBPF_TIMER_STOP(name, /* key */...) \
    TRACEBPF_TEXT_("-", TRACEBPF_TIMER_STOP_, (name), (__VA_ARGS__))

/*
 * Between these two, the thread works for that async span, which gets the spans and arguments that
 * begin there, and the thread's scheduler time.
 */
#define TRACEBPF_ASYNC_ENTER(name, /* id */...) \
    TRACEBPF_VALUE_("-", TRACEBPF_ASYNC_ENTER_, (name), TRACEBPF_ID_((__VA_ARGS__)))
#define TRACEBPF_ASYNC_LEAVE() TRACEBPF_VALUE_("-", TRACEBPF_ASYNC_LEAVE_, TRACEBPF_NONE_, 0)

/* A point in time, a line of data inside the current span, and a plotted number. */
#define TRACEBPF_INSTANT(/* name */...) TRACEBPF_VALUE_("I", TRACEBPF_INSTANT_, (__VA_ARGS__), 0)
#define TRACEBPF_LOG(/* format, */...) \
    TRACEBPF_IF_(TRACEBPF_FORMAT_("-", TRACEBPF_LOG_, __VA_ARGS__))
#define TRACEBPF_COUNTER(name, /* value */...) TRACEBPF_IF_(TRACEBPF_PLOT_((name), (__VA_ARGS__)))

/* An arrow from the current span to another. Ids are trace-wide, so never use pointers. */
#define TRACEBPF_FLOW_OUT(/* id */...) \
    TRACEBPF_VALUE_("-", TRACEBPF_FLOW_OUT_, TRACEBPF_NONE_, TRACEBPF_ID_((__VA_ARGS__)))
#define TRACEBPF_FLOW_IN(/* id */...) \
    TRACEBPF_VALUE_("-", TRACEBPF_FLOW_IN_, TRACEBPF_NONE_, TRACEBPF_ID_((__VA_ARGS__)))

/* The attached tracer leaves out this process's spans that begin between these two. */
#define TRACEBPF_PAUSE() TRACEBPF_VALUE_("-", TRACEBPF_PAUSE_, TRACEBPF_NONE_, 0)
#define TRACEBPF_RESUME() TRACEBPF_VALUE_("-", TRACEBPF_RESUME_, TRACEBPF_NONE_, 0)

/* Marks a moment worth keeping. */
#define TRACEBPF_SNAPSHOT(/* reason */...) \
    TRACEBPF_VALUE_("-", TRACEBPF_SNAPSHOT_, (__VA_ARGS__), 0)

/* Non-zero while a tracer is attached. */
#define TRACEBPF_ENABLED() TRACEBPF_ENABLED_()

/* The address of four bytes that are not all 0 then, for a language whose calls into C are slow. */
#define TRACEBPF_SEMAPHORE() ((const volatile void *)TRACEBPF_SEMAPHORE_)

#include "tracebpf/abi.h"

/* Shared by the live and the compiled-out forms. Strings come to both in parentheses. */

#ifdef __cplusplus
#define TRACEBPF_NONE_ nullptr
#else
#define TRACEBPF_NONE_ ((char *)0)
#endif

/* Our functions are static, which clang objects to in an inline function of C that is not. */
#if defined(__clang__) && !defined(__cplusplus)
#define TRACEBPF_ALLOW_STATICS_ \
    _Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \"-Wstatic-in-inline\"")
#define TRACEBPF_RESTORE_WARNINGS_ _Pragma("clang diagnostic pop")
#else
#define TRACEBPF_ALLOW_STATICS_
#define TRACEBPF_RESTORE_WARNINGS_
#endif

#define TRACEBPF_IF_(call)          \
    do {                            \
        TRACEBPF_ALLOW_STATICS_     \
        if (TRACEBPF_FIRES_()) {    \
            (void)(call);           \
            TRACEBPF_KEEP_FRAME_(); \
        }                           \
        TRACEBPF_RESTORE_WARNINGS_  \
    } while (0)
#define TRACEBPF_VALUE_(letter, kind, name, value) \
    TRACEBPF_IF_(TRACEBPF_FIRE_(letter, kind, name, TRACEBPF_NONE_, TRACEBPF_NONE_, value))
#define TRACEBPF_TEXT_(letter, kind, name, text) \
    TRACEBPF_IF_(TRACEBPF_FIRE_(letter, kind, name, TRACEBPF_NONE_, text, 0))

#if defined(TRACEBPF_DISABLE) || !defined(__linux__) || !defined(__GNUC__) ||                     \
    !defined(__LP64__) || !(defined(__x86_64__) || defined(__AARCH64EL__)) ||                     \
    defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__) || defined(__SYCL_DEVICE_ONLY__) || \
    defined(__NVPTX__) || defined(__AMDGCN__)

/* Compiled out. Arguments stay in dead code, so that they count as used. */

#define TRACEBPF_ENABLED_() 0
#define TRACEBPF_SEMAPHORE_ L"\0"
#define TRACEBPF_FIRES_() 0
#define TRACEBPF_KEEP_FRAME_()
#define TRACEBPF_GUARD_(begin, name, group, kept) TRACEBPF_IF_(begin)
#define TRACEBPF_INT_(value) value
#define TRACEBPF_REAL_(value) value
#define TRACEBPF_ID_(value) value
#define TRACEBPF_OPEN_(letter, scoped, name) name
#define TRACEBPF_OPEN_FUNCTION_() 0
#define TRACEBPF_CLOSE_() 0
#define TRACEBPF_PLOT_(name, value) ((void)name, (void)value)
#define TRACEBPF_FIRE_(letter, kind, name, group, text, value) \
    ((void)name, (void)group, (void)text, (void)(value))
#define TRACEBPF_FORMAT_(letter, kind, ...) tracebpf_ignore_(__VA_ARGS__)

#ifdef __GNUC__
__attribute__((unused, format(printf, 1, 2)))
#endif
#if defined(__CUDACC__) || defined(__HIP__)
__host__ __device__
#endif
#ifndef __cplusplus
    static
#endif
    inline void
    tracebpf_ignore_(const char *format, ...)
{
    (void)format;
}

#else
#include "tracebpf/site.h"
#endif

#endif
