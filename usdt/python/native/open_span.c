/* SPDX-License-Identifier: MIT */
/* An open span is a Python object, since a context variable has to hold it. */
#include "open_span.h"

static PyTypeObject *open_span_type;

struct open_span *open_span_new(void)
{
    return (struct open_span *)PyType_GenericAlloc(open_span_type, 0);
}

/* Drops the closed spans from a list, which would otherwise grow as tasks start their successors.
 */
struct open_span *first_open(struct open_span **link)
{
    while (*link && (*link)->is_closed) {
        struct open_span *closed = *link;

        *link = hold(closed->outer);
        release(closed);
    }
    return *link;
}

/* A list can be too long to free by recursion. */
static void free_open_span(PyObject *object)
{
    for (struct open_span *span = (struct open_span *)object, *outer; span; span = outer) {
        outer = span->outer;
        Py_XDECREF(span->name);
        Py_XDECREF(span->group);
        PyObject_Free(span);
        Py_DECREF(open_span_type);
        if (outer && Py_REFCNT((PyObject *)outer) > 1) {
            release(outer);
            break;
        }
    }
}

bool open_span_start(void)
{
    static PyType_Slot slots[] = {{Py_tp_dealloc, free_open_span}, {0}};
    static PyType_Spec spec = {"tracebpf._native.OpenSpan", sizeof(struct open_span), 0,
                               Py_TPFLAGS_DEFAULT, slots};

    return (open_span_type = (PyTypeObject *)PyType_FromSpec(&spec));
}
