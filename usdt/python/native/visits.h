/* SPDX-License-Identifier: MIT */
/* The async spans that this thread has entered. A visit is the stretch in which it works for one.
 */
#pragma once

#include "open_span.h"

#define MAX_VISITS 64

struct visits {
    struct open_span *spans[MAX_VISITS];
    unsigned count;
    struct step {
        const PyObject *task; /* whose step the thread is running, or NULL */
        const void *frame;    /* the loop's */
    } step;
};

extern _Thread_local struct visits visits;

bool visits_start(void);

/* The list must not be full. */
void visits_enter(struct open_span *span);
/* Does nothing if the thread has not entered it. */
void visits_leave(const struct open_span *span);
void visits_leave_down_to(unsigned count);

/* Makes it the innermost span of the current context, until it is closed. */
void visits_add_task_span(struct open_span *span);
void visits_close_task_span(void);
/* Enters all that are open in the current context. */
void visits_enter_task_spans(void);
