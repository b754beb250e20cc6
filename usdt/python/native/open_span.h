/* SPDX-License-Identifier: MIT */
#pragma once

#include "place.h"

/* One use of a span, from its __enter__ while traced to its __exit__. */
struct open_span {
    PyObject ob_base;
    PyObject *name, *group; /* bytes; the group may be NULL */
    struct place place;
    uint64_t number;         /* rises with each begin */
    struct open_span *outer; /* the one before it on its stack, in its task or in its frame */
    struct open_span *next;  /* the previous use of the same span object */
    const void *thread;
    PyObject *held_frame;   /* or its address could be reused while the span is open */
    unsigned visits, calls; /* how many of each its thread had at its begin */
    bool has_inherited;     /* its thread works for a task's spans until it ends */
    bool is_closed;
};

bool open_span_start(void);
/* A zeroed one, or NULL. */
struct open_span *open_span_new(void);
struct open_span *first_open(struct open_span **link);

static inline struct open_span *hold(struct open_span *span)
{
    Py_XINCREF((PyObject *)span);
    return span;
}

static inline void release(struct open_span *span)
{
    Py_XDECREF((PyObject *)span);
}

static inline void fire(unsigned kind, const struct open_span *span)
{
    tracebpf_fire_trusted_(kind, string_in(span->name), string_in(span->group), NULL,
                           kind & TRACEBPF_SCOPED_ ? 0 : tracebpf_automatic_id_(span->number));
}

static inline void fire_leave(const struct open_span *span)
{
    tracebpf_fire_trusted_(span->place.kind == IN_FRAME ? TRACEBPF_INEXACT_LEAVE_
                                                        : TRACEBPF_ASYNC_LEAVE_,
                           NULL, NULL, NULL, 0);
}
