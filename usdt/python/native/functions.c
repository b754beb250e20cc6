/* SPDX-License-Identifier: MIT */
/*
 * The callbacks of sys.monitoring: a span for each call of a function, and for each resumption of a
 * generator or a coroutine. None runs Python code, which could fail for one edge of a span alone.
 */
#include "native.h"

#include <fnmatch.h>
#include <stdatomic.h>

#define WHOLE_FUNCTION (-1) /* in the code cache, in place of an instruction's offset */

static PyObject *switches; /* what turns the events off, and what turns them on */
static PyObject *included, *excluded;
/* The interpreter calls us while `is_listening`. We fire while `is_firing`, which ends sooner. */
static atomic_bool is_listening, is_firing;
static unsigned session;

/* The calls that began in this session. Older ones lie below them, and get no end. */
static _Thread_local struct calls {
    unsigned session, depth;
} calls;

static struct calls *own_calls(void)
{
    struct calls *own = &calls;

    if (own->session != session)
        *own = (struct calls){session, 0};
    return own;
}

bool functions_are_traced(void)
{
    return is_firing;
}

bool functions_are_behind(void)
{
    return is_firing != !!TRACEBPF_ENABLED() || is_firing != is_listening;
}

void functions_follow_tracer(void)
{
    if (!switches || !functions_are_behind())
        return;

    bool is_wanted = TRACEBPF_ENABLED();

    is_firing = false;
    session++;
    Py_XDECREF(PyObject_CallObject(PyTuple_GetItem(switches, is_wanted), NULL));
    PyErr_Clear();
    is_firing = is_listening = is_wanted;
}

unsigned functions_depth(void)
{
    return is_firing ? own_calls()->depth : 0;
}

void functions_abandon(unsigned depth)
{
    static uint64_t last_number;

    for (; functions_depth() > depth; calls.depth--)
        tracebpf_fire_trusted_(TRACEBPF_MAKE_ASYNC_, NULL, NULL, NULL,
                               tracebpf_automatic_id_(--last_number));
}

static bool matches(PyObject *globs, const char *module)
{
    for (Py_ssize_t i = 0; i < PyList_Size(globs); i++) {
        if (fnmatch(string_in(PyList_GetItem(globs, i)), module, 0) == 0)
            return true;
    }
    return false;
}

static PyObject *encode(PyObject *string)
{
    return string && PyUnicode_Check(string)
               ? PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace")
               : PyBytes_FromString("");
}

/* The running function's name, a NUL and its module's name, as bytes; or None to leave it out. */
__attribute__((noinline)) static PyObject *describe(PyObject *code)
{
    PyObject *globals = PyEval_GetGlobals();
    PyObject *module = encode(globals ? PyDict_GetItemString(globals, "__name__") : NULL);
    PyObject *qualified = module ? PyObject_GetAttrString(code, "co_qualname") : NULL;
    PyObject *name = qualified ? encode(qualified) : NULL;
    PyObject *label =
        name ? PyBytes_FromFormat("%s%c%s", string_in(name), 0, string_in(module)) : NULL;
    bool is_kept = label && (!PyList_Size(included) || matches(included, string_in(module))) &&
                   !matches(excluded, string_in(module));

    PyErr_Clear();
    code_cache_add(code, WHOLE_FUNCTION, is_kept ? label : Py_None);
    Py_XDECREF(label);
    Py_XDECREF(name);
    Py_XDECREF(qualified);
    Py_XDECREF(module);
    return code_cache_find(code, WHOLE_FUNCTION);
}

/* NULL while nothing is to be fired. */
static inline PyObject *label_of(PyObject *const *arguments, Py_ssize_t count)
{
    /* At once, or a tracer that came before the events are off would see begins with no ends. */
    if (!TRACEBPF_ENABLED())
        is_firing = false;
    if (!is_firing || is_busy || !count || is_in_greenlet())
        return NULL;

    PyObject *label = code_cache_find(arguments[0], WHOLE_FUNCTION);
    return label ? label : describe(arguments[0]);
}

/* `refusal` is the answer for a function that is left out. */
static PyObject *answer(PyObject *label, PyObject *refusal)
{
    PyObject *result = label == Py_None ? refusal : Py_None;

    Py_INCREF(result);
    return result;
}

static PyObject *on_start(PyObject *refusal, PyObject *const *arguments, Py_ssize_t count)
{
    PyObject *label = label_of(arguments, count);

    if (label && label != Py_None) {
        const char *name = string_in(label);

        own_calls()->depth++;
        emit_thread_name();
        tracebpf_fire_trusted_(TRACEBPF_BEGIN_ | TRACEBPF_SCOPED_, name, name + strlen(name) + 1,
                               NULL, 0);
    }
    return answer(label, refusal);
}

static PyObject *on_stop(PyObject *refusal, PyObject *const *arguments, Py_ssize_t count)
{
    PyObject *label = label_of(arguments, count);
    struct calls *own = own_calls();

    if (label && label != Py_None && own->depth) {
        own->depth--;
        /* The semaphore's own address stands for no site. */
        tracebpf_bare_(TRACEBPF_END_ | TRACEBPF_SCOPED_, (const char *)TRACEBPF_SEMAPHORE(),
                       TRACEBPF_FRAME_(), NULL, 0);
    }
    return answer(label, refusal);
}

/* Exceptions are events that cannot be disabled for one function. */
static PyObject *watch_functions(PyObject *module, PyObject *arguments)
{
    static PyMethodDef start = {"on_start", METHOD(on_start), METH_FASTCALL, NULL};
    static PyMethodDef stop = {"on_stop", METHOD(on_stop), METH_FASTCALL, NULL};
    PyObject *disable;

    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O", &PyTuple_Type, &switches, &PyList_Type, &included,
                          &PyList_Type, &excluded, &disable))
        return NULL;
    Py_INCREF(switches);
    Py_INCREF(included);
    Py_INCREF(excluded);
    return Py_BuildValue("NNNNNN", PyCFunction_New(&start, disable),
                         PyCFunction_New(&start, disable), PyCFunction_New(&start, Py_None),
                         PyCFunction_New(&stop, disable), PyCFunction_New(&stop, disable),
                         PyCFunction_New(&stop, Py_None));
}

PyMethodDef function_methods[] = {{"watch_functions", watch_functions, METH_VARARGS, NULL}, {0}};
