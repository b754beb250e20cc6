/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: what a marker expands to, inside the program's own function.
 *
 * That function may be constexpr, a coroutine, exported from a module, or compiled for another CPU.
 * So a marker declares nothing static, holds no assembly before C++20, and needs no function to be
 * inlined.
 */
#ifndef TRACEBPF_SITE_H
#define TRACEBPF_SITE_H

#include "fire.h"

#define TRACEBPF_ENABLED_() __builtin_expect(tracebpf_v2_semaphore != 0, 0)
#define TRACEBPF_SEMAPHORE_ (&tracebpf_v2_semaphore)

#if defined(__cplusplus) && __cplusplus >= 201402L && defined(__has_builtin)
#if __has_builtin(__builtin_is_constant_evaluated)
#define TRACEBPF_AT_RUN_TIME_() (!__builtin_is_constant_evaluated())
#define TRACEBPF_CONSTEXPR_ constexpr
#endif
#endif
#ifndef TRACEBPF_AT_RUN_TIME_
#define TRACEBPF_AT_RUN_TIME_() 1
#define TRACEBPF_CONSTEXPR_
#endif

/*
 * A function that must be inlined may use no more of the CPU than its caller does. Before version
 * 14, gcc fails on one in any function with target("arch=...").
 */
#define TRACEBPF_SMALL_ TRACEBPF_INLINE_ __attribute__((unused, no_instrument_function))
#if defined(__x86_64__) && !defined(__CUDACC__) && \
    (__GNUC__ >= 14 || (defined(__clang__) && __clang_major__ >= 15))
#define TRACEBPF_IN_CALLER_ \
    TRACEBPF_SMALL_ __attribute__((always_inline, target("general-regs-only")))
#elif defined(__clang__) || __GNUC__ >= 14
#define TRACEBPF_IN_CALLER_ TRACEBPF_SMALL_ __attribute__((always_inline))
#else
#define TRACEBPF_IN_CALLER_ TRACEBPF_SMALL_
#endif

/* In a constexpr function, newer gcc accepts these two only behind a call. */
#if defined(__cplusplus) && !defined(__clang__) && __GNUC__ >= 14
TRACEBPF_IN_CALLER_ TRACEBPF_CONSTEXPR_ bool tracebpf_fires_()
{
    return TRACEBPF_AT_RUN_TIME_() ? tracebpf_v2_semaphore != 0 : false;
}
TRACEBPF_IN_CALLER_ TRACEBPF_CONSTEXPR_ const void *tracebpf_guard_frame_()
{
    return TRACEBPF_AT_RUN_TIME_() ? __builtin_dwarf_cfa() : nullptr;
}
#define TRACEBPF_FIRES_() __builtin_expect(tracebpf_fires_(), 0)
#define TRACEBPF_GUARD_FRAME_() tracebpf_guard_frame_()
#else
#define TRACEBPF_GUARD_FRAME_() (TRACEBPF_AT_RUN_TIME_() ? __builtin_dwarf_cfa() : TRACEBPF_NONE_)
#define TRACEBPF_FIRES_() (TRACEBPF_AT_RUN_TIME_() && TRACEBPF_ENABLED_())
#endif

#define TRACEBPF_QUOTE_(...) #__VA_ARGS__
#define TRACEBPF_SOURCE_(...) TRACEBPF_QUOTE_(__VA_ARGS__)
#define TRACEBPF_SITE_(letter, name, group) \
    TRACEBPF_SITE_MAGIC_ letter             \
        "\n" __FILE__                       \
        "\n" TRACEBPF_SOURCE_(__LINE__) "\n" TRACEBPF_SOURCE_(name) "\n" TRACEBPF_SOURCE_(group)

/* The stack pointer before the call of this function, which is the same throughout the call. */
#define TRACEBPF_FRAME_() __builtin_dwarf_cfa()

/*
 * In a coroutine, frames do not tell one call from another, but local variables do. A jump past
 * this one's declaration makes clang, like gcc, keep it in the coroutine's state.
 */
#if defined(__has_feature)
#if __has_feature(safe_stack) || __has_feature(hwaddress_sanitizer)
#define TRACEBPF_LOCALS_LEAVE_STACK_
#endif
#endif
#if (defined(__cpp_impl_coroutine) || defined(__cpp_coroutines)) && __cplusplus >= 202002L && \
    !defined(TRACEBPF_LOCALS_LEAVE_STACK_) && !defined(__CUDACC__)
#define TRACEBPF_ANCHOR_()                                                             \
    __extension__({                                                                    \
        __UINTPTR_TYPE__ tracebpf_address_;                                            \
        switch (0) {                                                                   \
            char tracebpf_anchor_;                                                     \
        default:                                                                       \
            tracebpf_address_ = reinterpret_cast<__UINTPTR_TYPE__>(&tracebpf_anchor_); \
        }                                                                              \
        tracebpf_address_;                                                             \
    })
#define TRACEBPF_KEPT_BY_(begin) begin
/* After a tail call, an anchor on the stack would seem not to be. */
#define TRACEBPF_KEEP_FRAME_() __asm__ __volatile__("")
#else
#define TRACEBPF_ANCHOR_() 0
#define TRACEBPF_KEEP_FRAME_()
#define TRACEBPF_KEPT_BY_(begin) ((void)(begin), TRACEBPF_NONE_)
#endif

#define TRACEBPF_PLACE_(letter, name, group) \
    TRACEBPF_SITE_(letter, name, group), TRACEBPF_FRAME_(), TRACEBPF_ANCHOR_()

/* Only literals are read on trust. The kernel checks other strings, lest a bad pointer crash. */
#define TRACEBPF_IS_LITERAL_(string)                                       \
    (__builtin_constant_p(string) && TRACEBPF_SOURCE_(string)[1] == '"' && \
     TRACEBPF_SOURCE_(string)[sizeof TRACEBPF_SOURCE_(string) - 3] == '"')
#define TRACEBPF_LACKS_(name, character) (!__builtin_strchr(TRACEBPF_SOURCE_(name), character))
/* The tracer takes such a name from the site's text, so that no marker has to copy it. */
#define TRACEBPF_IS_IN_SITE_(name)                                                        \
    (TRACEBPF_IS_LITERAL_(name) && sizeof TRACEBPF_SOURCE_(name) <= TRACEBPF_NAME_MAX_ && \
     TRACEBPF_LACKS_(name, '\\') && TRACEBPF_LACKS_(name, '?') && TRACEBPF_LACKS_(name, '+'))
#define TRACEBPF_NAME_FLAGS_(name)                             \
    ((TRACEBPF_IS_LITERAL_(name) ? TRACEBPF_SAFE_NAME_ : 0U) | \
     (TRACEBPF_IS_IN_SITE_(name) ? TRACEBPF_NAME_IN_SITE_ : 0U))

#define TRACEBPF_FIRE_(letter, kind, name, group, text, value)                     \
    tracebpf_fire_((kind) | TRACEBPF_NAME_FLAGS_(name) |                           \
                       (TRACEBPF_IS_LITERAL_(group) ? TRACEBPF_SAFE_GROUP_ : 0U) | \
                       (TRACEBPF_IS_LITERAL_(text) ? TRACEBPF_SAFE_TEXT_ : 0U),    \
                   TRACEBPF_PLACE_(letter, name, group), name, group, text, value)
#define TRACEBPF_FORMAT_(letter, kind, ...) \
    tracebpf_format_(kind, TRACEBPF_PLACE_(letter, TRACEBPF_NONE_, TRACEBPF_NONE_), __VA_ARGS__)
#define TRACEBPF_OPEN_(letter, scoped, name)                            \
    tracebpf_open_(TRACEBPF_PLACE_(letter, name, TRACEBPF_NONE_), name, \
                   scoped | TRACEBPF_NAME_FLAGS_(name))
#define TRACEBPF_OPEN_FUNCTION_()                                                         \
    tracebpf_begin_named_(TRACEBPF_PLACE_("S", TRACEBPF_NONE_, TRACEBPF_NONE_), __func__, \
                          TRACEBPF_SCOPED_ | TRACEBPF_SAFE_NAME_)
#define TRACEBPF_CLOSE_() tracebpf_end_(TRACEBPF_PLACE_("E", , ))
#define TRACEBPF_PLOT_(name, value)                                                              \
    tracebpf_plot_(TRACEBPF_NAME_FLAGS_(name), TRACEBPF_PLACE_("C", name, TRACEBPF_NONE_), name, \
                   TRACEBPF_NUMBER_(value))

/* For the marker libraries, whose markers have no site. Their callers' frames tell nothing. */
#define TRACEBPF_FIRE_FOR_CALLER_(kind, name, group, text, value) \
    TRACEBPF_IF_(tracebpf_fire_(kind, 0, TRACEBPF_FRAME_(), 0, name, group, text, value))

/*
 * A scope's guard holds its site, its frame, and what TRACEBPF_ANCHOR_BIT_ describes. Those are
 * mostly constants, so an optimising compiler stores none. It is no struct, which clang 14 cannot
 * use in a module's template.
 */
typedef const void *tracebpf_guard_[3];

/* A goto past a scope leaves its guard unset, which tracebpf_end_scope_() allows for. */
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
TRACEBPF_IN_CALLER_ TRACEBPF_CONSTEXPR_ void tracebpf_leave_(tracebpf_guard_ *guard)
{
    if (TRACEBPF_FIRES_())
        tracebpf_end_scope_((const char *)(*guard)[0], (*guard)[1], (const char *)(*guard)[2]);
}
#pragma GCC diagnostic pop

/* gcc crashes on the attribute `cleanup` in a module. */
#if !defined(__clang__) && defined(__cpp_constexpr_dynamic_alloc)
struct tracebpf_scope_ {
    tracebpf_guard_ guard;
#if __GNUC__ >= 14
    __attribute__((always_inline))
#endif
    __attribute__((no_instrument_function)) constexpr ~tracebpf_scope_()
    {
        tracebpf_leave_(&guard);
    }
};
#define TRACEBPF_GUARD_TYPE_ tracebpf_scope_
#else
#define TRACEBPF_GUARD_TYPE_ __attribute__((cleanup(tracebpf_leave_))) tracebpf_guard_
#endif

#define TRACEBPF_KEEP_(name)                                                          \
    (TRACEBPF_IS_LITERAL_(name) && !TRACEBPF_IS_IN_SITE_(name) ? tracebpf_keep_(name) \
                                                               : TRACEBPF_NONE_)
#define TRACEBPF_JOIN_(a, b) a##b
#define TRACEBPF_UNIQUE_(counter) TRACEBPF_JOIN_(tracebpf_guard_, counter)
#define TRACEBPF_GUARD_(begin, name, group, kept)                                  \
    TRACEBPF_ALLOW_STATICS_                                                        \
    __attribute__((unused)) TRACEBPF_GUARD_TYPE_ TRACEBPF_UNIQUE_(__COUNTER__) = { \
        TRACEBPF_SITE_("S", name, group), TRACEBPF_GUARD_FRAME_(),                 \
        TRACEBPF_FIRES_() ? TRACEBPF_KEPT_BY_(begin) : kept} TRACEBPF_RESTORE_WARNINGS_

TRACEBPF_IN_CALLER_ TRACEBPF_CONSTEXPR_ const char *tracebpf_keep_(const char *name)
{
    return name;
}

TRACEBPF_IN_CALLER_ const char *tracebpf_open_(const char *site, const void *frame, uint64_t anchor,
                                               const char *name, unsigned flags)
{
    if (!(flags & TRACEBPF_NAME_IN_SITE_))
        return tracebpf_begin_named_(site, frame, anchor, name, flags);
    return flags & TRACEBPF_SCOPED_ ? tracebpf_begin_scope_(site, frame, anchor, name)
                                    : tracebpf_begin_(site, frame, anchor, name);
}

#include "values.h"

#endif
