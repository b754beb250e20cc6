/* SPDX-License-Identifier: MIT */
/* The spans that are open, and which is inside which. */
#pragma once

#include "open_span.h"

bool nesting_start(void);

/* Takes the references to `name` and `group`. Returns NULL with an exception set. */
struct open_span *nesting_begin(PyObject *name, PyObject *group, PyObject *arguments);
/* `exception` is the name of the one that ends it, or NULL. */
void nesting_end(struct open_span *span, PyObject *exception);
/* For one that will never have its end. */
void nesting_abandon(struct open_span *span);
/* Shows the end of a span that was entered while untraced. It may leave an exception set. */
void nesting_end_unseen(PyObject *name, PyObject *group);

/* Whether the code that is running is where the span began, as far as that is known. */
bool nesting_is_at_home(const struct open_span *span);

/* Markers between these two belong to the innermost span. The first is false if there is none. */
bool nesting_enter_innermost(struct open_span **entered);
void nesting_leave_innermost(struct open_span *span);
