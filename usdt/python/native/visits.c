/* SPDX-License-Identifier: MIT */
/*
 * A task's innermost span is in a context variable, which the tasks that it starts inherit, and so
 * does a thread under asyncio.to_thread(). Each step of a task enters that span and those around
 * it.
 */
#include "visits.h"

_Thread_local struct visits visits;
static PyObject *get_task_span, *set_task_span;
static size_t task_span_count;

void visits_enter(struct open_span *span)
{
    fire(TRACEBPF_ASYNC_ENTER_, span);
    visits.spans[visits.count++] = hold(span);
}

void visits_leave_down_to(unsigned count)
{
    while (visits.count > count) {
        fire_leave(visits.spans[--visits.count]);
        release(visits.spans[visits.count]);
    }
}

/* Visits nest, so those that began since have to be left too, and entered again. */
void visits_leave(const struct open_span *span)
{
    struct open_span *later[MAX_VISITS];
    unsigned index = visits.count, count = 0;

    while (index && visits.spans[index - 1] != span)
        index--;
    if (!index)
        return;
    for (unsigned i = index; i < visits.count; i++)
        later[count++] = hold(visits.spans[i]);
    visits_leave_down_to(index - 1);
    for (unsigned i = 0; i < count; i++) {
        visits_enter(later[i]);
        release(later[i]);
    }
}

/* The innermost open span of the current context, or NULL. */
static struct open_span *take_task_span(void)
{
    PyObject *found =
        task_span_count ? PyObject_CallFunctionObjArgs(get_task_span, Py_None, NULL) : NULL;
    struct open_span *span = found != Py_None ? hold((struct open_span *)found) : NULL;

    PyErr_Clear();
    Py_XDECREF(found);
    return first_open(&span);
}

void visits_add_task_span(struct open_span *span)
{
    span->outer = take_task_span();
    task_span_count++;
    Py_XDECREF(PyObject_CallFunctionObjArgs(set_task_span, span, NULL));
    PyErr_Clear();
}

void visits_close_task_span(void)
{
    task_span_count--;
}

void visits_enter_task_spans(void)
{
    struct open_span *chain[MAX_VISITS], *innermost = take_task_span();
    unsigned count = 0;

    for (struct open_span *span = innermost; span; span = first_open(&span->outer)) {
        if (visits.count + count < MAX_VISITS) {
            chain[count++] = span;
        } else if (span->place.kind != IN_FRAME) {
            /* It misses this step, so it must have no times at all. */
            span->place.kind = IN_FRAME;
            fire(TRACEBPF_ASYNC_ENTER_, span);
            fire_leave(span);
        }
    }
    while (count)
        visits_enter(chain[--count]);
    release(innermost);
}

/* run_step(task, callback, *arguments) */
static PyObject *run_step(PyObject *module, PyObject *arguments)
{
    PyObject *task = PyTuple_GetItem(arguments, 0), *callback = PyTuple_GetItem(arguments, 1);
    PyObject *rest = callback ? PyTuple_GetSlice(arguments, 2, PY_SSIZE_T_MAX) : NULL;

    (void)module;
    if (!rest)
        return NULL;

    const struct step outer = visits.step;
    const unsigned count = visits.count;
    visits.step = (struct step){task, PyEval_GetFrame()};
    visits_enter_task_spans();

    PyObject *result = PyObject_Call(callback, rest, NULL);
    visits_leave_down_to(count);
    visits.step = outer;
    Py_DECREF(rest);
    return result;
}

PyMethodDef visit_methods[] = {{"run_step", run_step, METH_VARARGS, NULL}, {0}};

bool visits_start(void)
{
    PyObject *module = PyImport_ImportModule("contextvars");
    PyObject *variable = module ? PyObject_CallMethod(module, "ContextVar", "s", "tracebpf") : NULL;
    bool is_ready = variable && (get_task_span = PyObject_GetAttrString(variable, "get")) &&
                    (set_task_span = PyObject_GetAttrString(variable, "set"));

    Py_XDECREF(variable);
    Py_XDECREF(module);
    return is_ready;
}
