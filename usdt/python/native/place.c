/* SPDX-License-Identifier: MIT */
#include "place.h"

#define MAX_WRAPPERS 16

/* As in _bytecode.py. */
enum {
    STARTS_WITH_BLOCK = 1,
    BLOCK_AWAITS = 2,
    BLOCK_YIELDS = 4,
    IN_GENERATOR = 8,
    IN_COROUTINE = 16,
    IN_WRAPPER = 32,
    IN_EXIT_STACK = 64,
    UNREADABLE = IN_GENERATOR, /* the guess that can give no wrong length */
};

/* Those of the instruction that a frame is at. Only an interrupt leaves an exception set. */
static long bits_of(PyObject *frame)
{
    if (!frame || frame == Py_None || PyErr_Occurred())
        return 0;

    PyObject *code = PyObject_GetAttr(frame, constants.f_code);
    PyObject *offset = code ? PyObject_GetAttr(frame, constants.f_lasti) : NULL;
    PyObject *known = offset ? code_cache_find(code, PyLong_AsLong(offset)) : NULL;
    long bits = known ? PyLong_AsLong(known) : UNREADABLE;

    if (offset && !known && (known = call_helper(constants.place, code, offset))) {
        bits = PyLong_AsLong(known);
        code_cache_add(code, PyLong_AsLong(offset), known);
        Py_DECREF(known);
    }
    forgive();
    Py_XDECREF(offset);
    Py_XDECREF(code);
    return bits;
}

static bool may_yield(long bits)
{
    return bits & IN_GENERATOR && (bits & BLOCK_YIELDS || !(bits & STARTS_WITH_BLOCK));
}

/*
 * Climbs out of the functions that enter a span for their callers: a class's __enter__, ExitStack,
 * and the generator of a @contextmanager. Running frames keep their objects alive.
 * `*passed` gets the bits of those that it has left.
 */
static long find_frame(PyObject **frame, long bits, long *passed)
{
    for (int i = 0; i < MAX_WRAPPERS && !PyErr_Occurred(); i++) {
        bool is_wrapper = bits & IN_WRAPPER && !(bits & STARTS_WITH_BLOCK);
        PyObject *caller =
            is_wrapper || may_yield(bits) ? PyObject_GetAttr(*frame, constants.f_back) : NULL;
        long caller_bits = bits_of(caller);

        Py_XDECREF(caller);
        if (!caller || caller == Py_None || !(is_wrapper || caller_bits & IN_WRAPPER))
            break;
        *frame = caller;
        *passed |= bits;
        bits = caller_bits;
    }
    return bits;
}

/* For a span that no plain `with` block bounds. `current` is what _loops.current_task() gives. */
static enum span_kind kind_of_open_ended(long bits, long passed, const PyObject *current,
                                         const PyObject *stepping)
{
    if (stepping && stepping == current)
        return IN_TASK;
    if (current != Py_None || bits & IN_COROUTINE)
        return IN_FRAME;
    if (passed & IN_EXIT_STACK && !functions_are_traced())
        return ON_STACK;
    /* Frameworks have a pool's thread enter a @contextmanager, and then give it other work. */
    return passed & IN_GENERATOR && !(passed & IN_EXIT_STACK) ? IN_FRAME : IN_THREAD;
}

bool place_find(struct place *place, const PyObject *stepping, PyObject **task)
{
    PyObject *const caller = (PyObject *)PyEval_GetFrame();
    PyObject *frame = caller;
    long own = bits_of(caller), passed = 0, bits = find_frame(&frame, own, &passed);

    *task = NULL;
    if (!forgive())
        return false;

    bool is_plain = (bits & (STARTS_WITH_BLOCK | BLOCK_AWAITS | BLOCK_YIELDS)) == STARTS_WITH_BLOCK;
    bool is_switchable = is_in_greenlet();
    PyObject *current =
        is_plain && !stepping ? NULL : call_helper(constants.current_task, NULL, NULL);

    if (!forgive())
        return false;
    if (current && current != Py_None && current != Py_False)
        *task = current;
    *place = (struct place){
        .frame = bits & (STARTS_WITH_BLOCK | IN_GENERATOR | IN_COROUTINE) ? frame : NULL,
        .with_frame = own & STARTS_WITH_BLOCK ? caller : NULL,
        .task = *task,
        .is_bounded = bits & STARTS_WITH_BLOCK};
    if (is_switchable || may_yield(bits))
        place->kind = IN_FRAME;
    else if (is_plain) /* A wrapper's call ends inside the span, so both cannot be on the stack. */
        place->kind = passed && functions_are_traced() ? IN_THREAD : ON_STACK;
    else
        place->kind = kind_of_open_ended(bits, passed, current, stepping);
    place->is_inherited = *task && !is_plain && !is_switchable && !may_yield(bits);
    if (!*task)
        Py_XDECREF(current);
    return true;
}

bool place_is_plain(void)
{
    return !is_in_greenlet() &&
           !(bits_of((PyObject *)PyEval_GetFrame()) & (IN_GENERATOR | IN_COROUTINE));
}
