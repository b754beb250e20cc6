/* SPDX-License-Identifier: MIT */
/* Where in the program a span is entered, which decides how it is recorded. */
#pragma once

#include "native.h"

enum span_kind {
    /* A `with` block that cannot be suspended: a span on the thread's stack. */
    ON_STACK,
    /* It may await: an async span, which each step of its task and of that task's children enters.
     */
    IN_TASK,
    /* Entered by hand outside any loop, or by a wrapper whose call is a span: an async span that
     * its thread works for until it ends. */
    IN_THREAD,
    /*
     * Nothing tells when it is suspended, as in a generator: an async span with no scheduler times.
     * It is the parent of what begins while its frame is running.
     */
    IN_FRAME,
};

/* The pointers are only ever compared. */
struct place {
    enum span_kind kind;
    const void *frame;      /* of the function that the span is in, or NULL */
    const void *with_frame; /* the one that called __enter__, if by a `with` statement */
    const void *task;
    bool is_bounded;   /* by a `with` block in `frame` */
    bool is_inherited; /* by the tasks that are started inside it */
};

/*
 * `stepping` is the task whose step this thread is known to run, or NULL. `*task` gets the current
 * task, or NULL. Returns false with an exception set.
 */
bool place_find(struct place *place, const PyObject *stepping, PyObject **task);

/* Whether the current function can never be suspended. It may leave an exception set. */
bool place_is_plain(void);
