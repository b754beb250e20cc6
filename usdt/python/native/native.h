/* SPDX-License-Identifier: MIT */
/* What the files of the extension share. All state is guarded by the interpreter's lock. */
#pragma once

#define Py_LIMITED_API 0x03090000
#include <Python.h>
#include <stdbool.h>
#include <tracebpf/package.h>

/* This has worked since 3.7, though the limited API has named it only since 3.10. */
#ifndef METH_FASTCALL
#define METH_FASTCALL 0x0080
#endif

#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* Objects that last as long as the process. */
struct constants {
    /* From the package's Python modules. */
    PyObject *text, *argument, *place, *decorate, *take_function, *current_task, *is_from_signal;
    PyObject *span, *modules, *threads;
    /* Strings. */
    PyObject *f_back, *f_code, *f_lasti, *group, *name, *get_name, *parent, *greenlet;
};

extern struct constants constants;

/* values.c: what markers carry. Only an exception of a signal's handler makes these fail. */

/* Set while this thread runs Python code for a marker, which must then fire none itself. */
extern _Thread_local bool is_busy;

static inline bool is_traced(void)
{
    return TRACEBPF_ENABLED() && !is_busy;
}

PyObject *call_helper(PyObject *helper, PyObject *first, PyObject *second);
/* Clears an exception, unless it is the program's to catch. Returns false if one is left.
 */
bool forgive(void);
/* Gives bytes. */
PyObject *text_of(PyObject *value);
/* Gives a list of keys and values in turn. If `group` is not NULL, it takes that key's text. */
PyObject *arguments_of(PyObject *keywords, PyObject **group);
void fire_arguments(PyObject *arguments, unsigned flags);
void fire_text_argument(const char *key, PyObject *text);

static inline const char *string_in(PyObject *bytes)
{
    return bytes ? PyBytes_AsString(bytes) : NULL;
}

/* threads.c */

void emit_thread_name(void);
bool is_in_greenlet(void);

/* code_cache.c: remembers a result for a code object and a number. */

PyObject *code_cache_find(PyObject *code, long number); /* borrowed, or NULL */
void code_cache_add(PyObject *code, long number, PyObject *result);

/* functions.c */

/* Starts or stops the spans for functions, if a tracer has come or gone. */
void functions_follow_tracer(void);
bool functions_are_behind(void); /* the same question, without the interpreter's lock */
bool functions_are_traced(void);
unsigned functions_depth(void);
/* Leaves this thread's calls above that depth without an end. */
void functions_abandon(unsigned depth);

extern PyMethodDef marker_methods[], function_methods[], watcher_methods[], span_methods[],
    visit_methods[];
extern PyType_Spec span_spec, switch_spec;
extern PyTypeObject *span_type;
