/* SPDX-License-Identifier: MIT */
/* What the current thread is to Python. */
#include "native.h"

#include <pthread.h>
#include <time.h>

/* A process cannot tell one tracer from the next, so each busy thread repeats its name. */
#define REPEAT_NAME_NS 20000000

void emit_thread_name(void)
{
    static _Thread_local uint64_t due;
    struct timespec clock;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);

    uint64_t now = (uint64_t)clock.tv_sec * 1000000000 + (uint64_t)clock.tv_nsec;
    if (now < due)
        return;

    /* Not current_thread(), which would make an object for a thread that Python did not start. */
    PyObject *ident = PyLong_FromUnsignedLong((unsigned long)pthread_self());
    PyObject *thread = ident ? PyDict_GetItem(constants.threads, ident) : NULL;
    PyObject *name = thread ? PyObject_GetAttr(thread, constants.name) : NULL;
    PyObject *text = name ? PyUnicode_AsEncodedString(name, "utf-8", "backslashreplace") : NULL;

    if (text) {
        tracebpf_fire_trusted_(TRACEBPF_THREAD_NAME_, string_in(text), NULL, NULL, 0);
        due = now + REPEAT_NAME_NS;
    }
    PyErr_Clear();
    Py_XDECREF(text);
    Py_XDECREF(name);
    Py_XDECREF(ident);
}

/* Whether it runs any greenlet but its main one. Those can be suspended in any function. */
bool is_in_greenlet(void)
{
    static PyObject *get_current;
    static Py_ssize_t module_count;

    if (!get_current && module_count != PyDict_Size(constants.modules)) {
        PyObject *module = PyDict_GetItem(constants.modules, constants.greenlet);

        get_current = module ? PyObject_GetAttrString(module, "getcurrent") : NULL;
        module_count = module ? 0 : PyDict_Size(constants.modules);
        PyErr_Clear();
    }
    if (!get_current)
        return false;

    PyObject *current = PyObject_CallObject(get_current, NULL);
    PyObject *parent = current ? PyObject_GetAttr(current, constants.parent) : NULL;
    bool has_parent = parent && parent != Py_None;

    PyErr_Clear();
    Py_XDECREF(parent);
    Py_XDECREF(current);
    return has_parent;
}
