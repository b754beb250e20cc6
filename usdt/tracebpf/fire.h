/* SPDX-License-Identifier: MIT */
/* Internal to <tracebpf.h>: the functions that a marker calls while a tracer is attached. */
#ifndef TRACEBPF_FIRE_H
#define TRACEBPF_FIRE_H

#include <errno.h>
#include <stdarg.h>

#include "slow_path.h"

#define TRACEBPF_MARKERS_A_CALIBRATION_ 127 /* a prime, so that no loop keeps step with it */

/*
 * What a scope's guard keeps beside its site and frame: nothing; the name, if the begin did not
 * fire and the site lacks it; or the begin's anchor with this bit.
 */
#define TRACEBPF_ANCHOR_BIT_ (1ULL << 63)

#if defined(__SANITIZE_ADDRESS__)
#define TRACEBPF_HAS_FAKE_STACK_
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TRACEBPF_HAS_FAKE_STACK_
#endif
#endif

#ifdef TRACEBPF_HAS_FAKE_STACK_
#include <sanitizer/asan_interface.h>
#endif

/* Returns `anchor`, a local variable of the function that has this frame, if it is in a coroutine.
 */
TRACEBPF_HOT_ uint64_t tracebpf_off_stack_(uint64_t anchor, const void *frame)
{
    const uint64_t stack = tracebpf_stack_();
    if (!anchor || anchor - stack < (uintptr_t)frame - stack)
        return 0;
#ifdef TRACEBPF_HAS_FAKE_STACK_
    if (__asan_addr_is_in_fake_stack(__asan_get_current_fake_stack(), (void *)anchor, 0, 0))
        return 0;
#endif
    return anchor;
}

TRACEBPF_HOT_ struct tracebpf_marker_ tracebpf_describe_(unsigned kind, const char *site,
                                                         const void *frame, uint64_t anchor,
                                                         const char *name, const char *group,
                                                         const char *text, uint64_t value)
{
    const uint64_t flags = (kind & (TRACEBPF_KIND_MASK_ | TRACEBPF_SCOPED_)) |
                           (anchor ? TRACEBPF_HAS_ANCHOR_ : 0) |
                           (name && !(kind & TRACEBPF_NAME_IN_SITE_) ? TRACEBPF_HAS_NAME_ : 0) |
                           (group ? TRACEBPF_HAS_GROUP_ : 0) | (text ? TRACEBPF_HAS_TEXT_ : 0);
    const unsigned place = site || (kind & TRACEBPF_NEEDS_SITE_)
                               ? (unsigned)((uintptr_t)site - (uintptr_t)&tracebpf_v2_semaphore)
                               : 0;
    const struct tracebpf_marker_ marker = {flags << 32 | place, name,   group, text, value,
                                            (uintptr_t)frame,    anchor, kind};
    return marker;
}

TRACEBPF_HOT_ void tracebpf_call_probes_(const struct tracebpf_marker_ *marker, uint32_t wanted)
{
    const unsigned kind = tracebpf_kind_of_(marker->head);
    if (wanted & TRACEBPF_FAST_PROBE_)
        tracebpf_slow_path_(marker);
    if (!(wanted & TRACEBPF_PUBLIC_PROBES_))
        return;
    if (kind == TRACEBPF_BEGIN_)
        tracebpf_call_probe_(tracebpf_v2_begin, marker, marker->anchor);
    else if (kind == TRACEBPF_END_)
        tracebpf_call_probe_(tracebpf_v2_end, marker, marker->anchor);
    else
        tracebpf_call_probe_(tracebpf_v2_event, marker, marker->anchor);
}

/* Threads that share a countdown race for it, which only moves a calibration. */
TRACEBPF_HOT_ int tracebpf_is_calibration_due_(void)
{
    volatile unsigned char *const countdown =
        tracebpf_v2_countdowns[(tracebpf_stack_() >> 20) * 0x9e3779b97f4a7c15U >>
                               (64 - TRACEBPF_COUNTDOWN_BITS_)];
    const unsigned left = *countdown;
    *countdown = (unsigned char)((left ? left : TRACEBPF_MARKERS_A_CALIBRATION_) - 1);
    return left == 1;
}

/* Has the kernel record it, for the tracers whose semaphores are in `wanted`. */
TRACEBPF_QUICK_ void tracebpf_send_(const struct tracebpf_marker_ *marker, uint32_t wanted)
{
    /* Valgrind would take the kernel's breakpoint for the program's own, and kill it. */
    if (TRACEBPF_RARELY_(tracebpf_on_valgrind_()))
        return;
    tracebpf_call_probes_(marker, wanted);
    if (TRACEBPF_RARELY_(tracebpf_is_calibration_due_())) {
        const struct tracebpf_marker_ calibration =
            tracebpf_describe_(TRACEBPF_CALIBRATE_, 0, (const void *)marker->frame, 0, 0, 0, 0, 0);
        tracebpf_call_probes_(&calibration, wanted);
    }
}

/* For a marker of which `outcome` says whether it has been stamped. Returns what a guard keeps. */
TRACEBPF_HOT_ const char *tracebpf_finish_(const struct tracebpf_marker_ *marker, uint32_t wanted,
                                           int outcome)
{
    if (TRACEBPF_RARELY_(outcome == TRACEBPF_OVERTAKEN_)) {
        const struct tracebpf_marker_ nothing = {0, 0, 0, 0, 0, marker->frame, 0, 0};
        tracebpf_slow_path_(&nothing);
    }
    wanted &= outcome == TRACEBPF_DECLINED_ ? ~0U : TRACEBPF_PUBLIC_PROBES_;
    if (wanted)
        tracebpf_send_(marker, wanted);
    return (const char *)(marker->anchor ? marker->anchor | TRACEBPF_ANCHOR_BIT_ : 0);
}

/* Any marker. `anchor` is known to be in a coroutine, or is 0. */
TRACEBPF_QUICK_ const char *tracebpf_record_(unsigned kind, const char *site, const void *frame,
                                             uint64_t anchor, const char *name, const char *group,
                                             const char *text, uint64_t value)
{
    const struct tracebpf_marker_ marker =
        tracebpf_describe_(kind, site, frame, anchor, name, group, text, value);
    const uint32_t wanted = tracebpf_v2_semaphore;
    return tracebpf_finish_(&marker, wanted,
                            wanted & TRACEBPF_FAST_PROBE_ ? tracebpf_stamp_any_(&marker)
                                                          : TRACEBPF_DECLINED_);
}

TRACEBPF_COLD_ const char *tracebpf_fire_(unsigned kind, const char *site, const void *frame,
                                          uint64_t anchor, const char *name, const char *group,
                                          const char *text, uint64_t value)
{
    return tracebpf_record_(kind, site, frame, tracebpf_off_stack_(anchor, frame), name, group,
                            text, value);
}

/* Keeps the arguments that go on the stack out of the quick functions below. */
TRACEBPF_QUICK_ const char *tracebpf_decline_(const char *site, const void *frame, unsigned kind,
                                              const char *name, uint64_t anchor)
{
    return tracebpf_record_(kind, site, frame, anchor, name, 0, 0, 0);
}

TRACEBPF_HOT_ const char *tracebpf_bare_(unsigned kind, const char *site, const void *frame,
                                         const char *name, uint64_t anchor)
{
    const unsigned which = (kind & TRACEBPF_END_ ? 1U : 0U) + (kind & TRACEBPF_SCOPED_ ? 2U : 0U);
    if (!TRACEBPF_RARELY_(anchor) && tracebpf_stamp_bare_(which, site, (uintptr_t)frame))
        return 0;
    return tracebpf_decline_(site, frame, kind | TRACEBPF_NAME_IN_SITE_ | TRACEBPF_SAFE_NAME_, name,
                             anchor);
}

/*
 * The four markers that have nothing to copy, each with a function of its own for speed. Being
 * cold moves their calls out of the program's hot code.
 */

TRACEBPF_COLD_ const char *tracebpf_begin_(const char *site, const void *frame, uint64_t anchor,
                                           const char *name)
{
    return tracebpf_bare_(TRACEBPF_BEGIN_, site, frame, name, tracebpf_off_stack_(anchor, frame));
}

TRACEBPF_COLD_ const char *tracebpf_begin_scope_(const char *site, const void *frame,
                                                 uint64_t anchor, const char *name)
{
    return tracebpf_bare_(TRACEBPF_BEGIN_ | TRACEBPF_SCOPED_, site, frame, name,
                          tracebpf_off_stack_(anchor, frame));
}

TRACEBPF_COLD_ void tracebpf_end_(const char *site, const void *frame, uint64_t anchor)
{
    tracebpf_bare_(TRACEBPF_END_, site, frame, 0, tracebpf_off_stack_(anchor, frame));
}

/*
 * After a goto past a scope's begin, gcc calls this with whatever the guard's memory held. So
 * nothing here reads through a pointer that the tracer has not approved, and the site is brought
 * within reach of the semaphore.
 */
TRACEBPF_COLD_ void tracebpf_end_scope_(const char *site, const void *frame, const char *kept)
{
    const unsigned kind = TRACEBPF_END_ | TRACEBPF_SCOPED_ | TRACEBPF_NEEDS_SITE_;
    const uintptr_t base = (uintptr_t)&tracebpf_v2_semaphore;
    if (!TRACEBPF_RARELY_(kept))
        tracebpf_bare_(kind, (const char *)(base + (uintptr_t)(int32_t)((uintptr_t)site - base)),
                       frame, 0, 0);
    else if ((uintptr_t)kept & TRACEBPF_ANCHOR_BIT_)
        tracebpf_decline_(site, frame, kind, 0, (uintptr_t)kept & ~TRACEBPF_ANCHOR_BIT_);
    else
        tracebpf_decline_(site, frame, kind, kept, 0);
}

/* A begin with only a name, which has to be copied. */
TRACEBPF_QUICK_ const char *tracebpf_copy_name_(const char *site, const void *frame,
                                                uint64_t anchor, const char *name, unsigned flags)
{
    const unsigned kind = TRACEBPF_BEGIN_ | (flags & (TRACEBPF_SCOPED_ | TRACEBPF_SAFE_NAME_));
    /* Begins are ordered only within their thread, so an overtaken one can wait for the next. */
    if (!TRACEBPF_RARELY_(anchor) &&
        !TRACEBPF_RARELY_(tracebpf_v2_semaphore & TRACEBPF_PUBLIC_PROBES_)) {
        const struct tracebpf_marker_ marker =
            tracebpf_describe_(kind, site, frame, 0, name, 0, 0, 0);
        if (tracebpf_stamp_(&marker) != TRACEBPF_DECLINED_)
            return 0;
    }
    return tracebpf_decline_(site, frame, kind, name, anchor);
}

TRACEBPF_COLD_ const char *tracebpf_begin_named_(const char *site, const void *frame,
                                                 uint64_t anchor, const char *name, unsigned flags)
{
    return tracebpf_copy_name_(site, frame, tracebpf_off_stack_(anchor, frame), name, flags);
}

__attribute__((format(printf, 5, 6))) TRACEBPF_COLD_ const char *
tracebpf_format_(unsigned kind, const char *site, const void *frame, uint64_t anchor,
                 const char *format, ...)
{
    /* One byte past the limit tells the tracer that the text was cut. */
    char line[TRACEBPF_TEXT_MAX_ + 2];
    const int is_log = kind == TRACEBPF_LOG_;
    const int saved = errno;
    va_list arguments;
    va_start(arguments, format);
    if (__builtin_vsnprintf(line, sizeof line, format, arguments) < 0)
        line[0] = 0;
    va_end(arguments);
    errno = saved;
    return tracebpf_fire_(kind | TRACEBPF_SAFE_NAME_ | TRACEBPF_SAFE_TEXT_, site, frame, anchor,
                          is_log ? 0 : line, 0, is_log ? line : 0, 0);
}

#endif
