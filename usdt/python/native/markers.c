/* SPDX-License-Identifier: MIT */
/* The markers that open no span of span()'s. _inert.py has the signatures. */
#include "nesting.h"

/* Takes the references, any of which may be NULL. */
static PyObject *finish(PyObject *one, PyObject *two, PyObject *three)
{
    Py_XDECREF(one);
    Py_XDECREF(two);
    Py_XDECREF(three);
    if (!forgive())
        return NULL;
    Py_INCREF(Py_None);
    return Py_None;
}

static PyObject *enabled(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    return PyBool_FromLong(TRACEBPF_ENABLED() != 0);
}

static PyObject *annotate(PyObject *module, PyObject *positional, PyObject *keywords)
{
    (void)module;
    if (PyTuple_Size(positional))
        return PyErr_Format(PyExc_TypeError, "annotate() takes only keywords, as in rows=3");

    PyObject *arguments = is_traced() ? arguments_of(keywords, NULL) : NULL;
    struct open_span *entered;

    if (arguments && nesting_enter_innermost(&entered)) {
        fire_arguments(arguments, 0);
        nesting_leave_innermost(entered);
    }
    return finish(arguments, NULL, NULL);
}

static PyObject *instant(PyObject *module, PyObject *positional, PyObject *keywords)
{
    PyObject *given, *group = NULL;

    (void)module;
    if (!PyArg_UnpackTuple(positional, "instant", 1, 1, &given))
        return NULL;

    PyObject *arguments = is_traced() ? arguments_of(keywords, &group) : NULL;
    PyObject *name = arguments ? text_of(given) : NULL;
    if (name) {
        emit_thread_name();
        fire_arguments(arguments, TRACEBPF_FOR_NEXT_);
        tracebpf_fire_trusted_(TRACEBPF_INSTANT_, string_in(name), string_in(group), NULL, 0);
    }
    return finish(arguments, group, name);
}

static PyObject *fire_any(PyObject *module, PyObject *arguments)
{
    PyObject *given, *value;
    unsigned kind;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "IOO", &kind, &given, &value))
        return NULL;
    if (!is_traced())
        return finish(NULL, NULL, NULL);

    bool is_flow = kind == TRACEBPF_FLOW_OUT_ || kind == TRACEBPF_FLOW_IN_;
    bool has_name = !is_flow && kind != TRACEBPF_LOG_;
    bool has_text =
        kind == TRACEBPF_LOG_ || kind == TRACEBPF_TIMER_START_ || kind == TRACEBPF_TIMER_STOP_;
    uint64_t bits = has_text                           ? 0
                    : kind == TRACEBPF_COUNTER_DOUBLE_ ? tracebpf_bits_(PyFloat_AsDouble(value))
                                                       : PyLong_AsUnsignedLongLongMask(value);
    PyObject *name = has_name && !PyErr_Occurred() ? text_of(given) : NULL;
    PyObject *text = has_text && !PyErr_Occurred() ? text_of(value) : NULL;

    if (!PyErr_Occurred()) {
        struct open_span *entered = NULL;

        if (is_flow)
            nesting_enter_innermost(&entered);
        emit_thread_name();
        tracebpf_fire_trusted_(kind, string_in(name), NULL, string_in(text), bits);
        nesting_leave_innermost(entered);
    }
    return finish(name, text, NULL);
}

PyMethodDef marker_methods[] = {
    {"enabled", enabled, METH_NOARGS, "enabled()\n--\n\nWhether a tracer is attached."},
    {"annotate", METHOD(annotate), METH_VARARGS | METH_KEYWORDS,
     "annotate(**arguments)\n--\n\nPuts values on the innermost span."},
    {"instant", METHOD(instant), METH_VARARGS | METH_KEYWORDS,
     "instant(name, /, *, group='', **arguments)\n--\n\nMarks a point in time."},
    {"fire", fire_any, METH_VARARGS, NULL},
    {0}};
