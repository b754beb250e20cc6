/* SPDX-License-Identifier: MIT */
/* Internal to <tracebpf.h>: turns a program's numbers and C++ strings into what fire.h takes. */
#ifndef TRACEBPF_VALUES_H
#define TRACEBPF_VALUES_H

#include "fire.h"

#define TRACEBPF_ID_(value) ((__UINT64_TYPE__)value)
#define TRACEBPF_INT_(value) ((__UINT64_TYPE__)(__INT64_TYPE__)value)
#define TRACEBPF_REAL_(value) tracebpf_bits_((double)value)
#define TRACEBPF_IS_REAL_(value) (__builtin_classify_type(value) == __builtin_classify_type(0.0))

/* A counter's value. */
struct tracebpf_number_ {
    uint64_t bits;
    unsigned kind;
};

TRACEBPF_SMALL_ uint64_t tracebpf_bits_(double value)
{
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

TRACEBPF_SMALL_ struct tracebpf_number_ tracebpf_number_from_(int is_real, uint64_t bits)
{
    const struct tracebpf_number_ number = {bits, is_real ? TRACEBPF_COUNTER_DOUBLE_
                                                          : TRACEBPF_COUNTER_INT_};
    return number;
}

TRACEBPF_COLD_ void tracebpf_plot_(unsigned flags, const char *site, const void *frame,
                                   uint64_t anchor, const char *name,
                                   struct tracebpf_number_ number)
{
    tracebpf_fire_(number.kind | flags, site, frame, anchor, name, 0, 0, number.bits);
}

#define TRACEBPF_PLAIN_NUMBER_(value)               \
    tracebpf_number_from_(TRACEBPF_IS_REAL_(value), \
                          TRACEBPF_IS_REAL_(value) ? TRACEBPF_REAL_(value) : TRACEBPF_INT_(value))

#ifndef __cplusplus
#define TRACEBPF_NUMBER_(value) TRACEBPF_PLAIN_NUMBER_(value)
#else
#define TRACEBPF_NUMBER_(value) tracebpf_number_of_(value, 0)

extern "C++" {

template <bool> struct tracebpf_if_ {
};
template <> struct tracebpf_if_<true> {
    typedef tracebpf_number_ number;
};
/* Each overload below exists only for the types for which this has the member `number`. */
template <class Type, bool IsClass>
struct tracebpf_for_ : tracebpf_if_<(__is_class(Type) || __is_union(Type)) == IsClass> {
};
template <class Type> struct tracebpf_for_<Type &, true> : tracebpf_for_<Type, true> {
};

/* By value, since no reference can bind to a bit-field. */
template <class Type>
TRACEBPF_INLINE_ typename tracebpf_for_<Type, false>::number tracebpf_number_of_(Type value, int)
{
    return TRACEBPF_PLAIN_NUMBER_(value);
}

/* A class that converts by itself, such as std::atomic, keeps the type that it converts to. */
template <class Type, class = typename tracebpf_for_<Type, true>::number>
TRACEBPF_INLINE_ auto tracebpf_number_of_(Type &&value, int) ->
    typename tracebpf_for_<decltype(+value), false>::number
{
    return tracebpf_number_of_(+value, 0);
}

template <class Type, class = typename tracebpf_for_<Type, true>::number>
TRACEBPF_INLINE_ auto tracebpf_number_of_(Type &&value, long)
    -> decltype(tracebpf_number_of_(static_cast<double>(value), 0))
{
    return tracebpf_number_of_(static_cast<double>(value), 0);
}

/* Such as a class with only an explicit conversion to an integer. */
template <class Type, class = typename tracebpf_for_<Type, true>::number>
TRACEBPF_INLINE_ tracebpf_number_ tracebpf_number_of_(Type &&value, ...)
{
    return tracebpf_number_of_(static_cast<int64_t>(value), 0);
}

/* Any string: a C string, or a class with data() and size(), which need not end in a NUL. */
struct tracebpf_view_ {
    const char *data;
    uint64_t size;
    bool sized;

    constexpr tracebpf_view_(const char *text) : data(text), size(0), sized(false)
    {
    }
    template <class Text, class = decltype(static_cast<const Text *>(nullptr)->size())>
    tracebpf_view_(const Text &text) : data(text.data()), size(text.size()), sized(true)
    {
    }
    /* A name that does not fit keeps its end too, which may be all that tells it from another. */
    template <uint64_t Capacity> const char *terminated(char (&copy)[Capacity], bool is_name) const
    {
        if (!sized)
            return data;
        const uint64_t count = size < Capacity ? size : Capacity - 1;
        if (count)
            __builtin_memcpy(copy, data, count);
        if (is_name && size > count)
            __builtin_memcpy(copy + count / 2, data + size - count / 2, count / 2);
        copy[count] = 0;
        return copy;
    }
};

TRACEBPF_IN_CALLER_ TRACEBPF_CONSTEXPR_ const char *tracebpf_keep_(tracebpf_view_)
{
    return nullptr;
}

TRACEBPF_COLD_ const char *tracebpf_fire_(unsigned kind, const char *site, const void *frame,
                                          uint64_t anchor, tracebpf_view_ name,
                                          tracebpf_view_ group, tracebpf_view_ text, uint64_t value)
{
    char name_copy[TRACEBPF_TEXT_MAX_ + 2];
    char group_copy[TRACEBPF_NAME_MAX_ + 2];
    char text_copy[TRACEBPF_TEXT_MAX_ + 2];
    kind &= name.sized ? ~TRACEBPF_NAME_IN_SITE_ : ~0U;
    kind |= (name.sized ? TRACEBPF_SAFE_NAME_ : 0) | (group.sized ? TRACEBPF_SAFE_GROUP_ : 0) |
            (text.sized ? TRACEBPF_SAFE_TEXT_ : 0);
    return tracebpf_fire_(kind, site, frame, anchor, name.terminated(name_copy, true),
                          group.terminated(group_copy, true), text.terminated(text_copy, false),
                          value);
}

TRACEBPF_COLD_ const char *tracebpf_open_(const char *site, const void *frame, uint64_t anchor,
                                          tracebpf_view_ name, unsigned flags)
{
    char copy[TRACEBPF_TEXT_MAX_ + 2];
    return tracebpf_begin_named_(site, frame, anchor, name.terminated(copy, true),
                                 flags | (name.sized ? TRACEBPF_SAFE_NAME_ : 0));
}

TRACEBPF_COLD_ void tracebpf_plot_(unsigned flags, const char *site, const void *frame,
                                   uint64_t anchor, tracebpf_view_ name, tracebpf_number_ number)
{
    tracebpf_fire_(number.kind | flags, site, frame, anchor, name, nullptr, nullptr, number.bits);
}
}
#endif /* __cplusplus */

#endif
