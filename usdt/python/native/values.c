/* SPDX-License-Identifier: MIT */
/* Turns objects into what markers carry. _values.py does all but plain strings and numbers. */
#include "native.h"

#define MAX_CHARACTERS 4096

_Thread_local bool is_busy;

PyObject *call_helper(PyObject *helper, PyObject *first, PyObject *second)
{
    bool was_busy = is_busy;

    is_busy = true;
    PyObject *result = PyObject_CallFunctionObjArgs(helper, first, second, NULL);
    is_busy = was_busy;
    return result;
}

bool forgive(void)
{
    PyObject *kind, *exception, *traceback;

    if (!PyErr_Occurred() || !PyErr_ExceptionMatches(PyExc_Exception))
        return !PyErr_Occurred();
    PyErr_Fetch(&kind, &exception, &traceback);

    PyObject *answer = traceback ? call_helper(constants.is_from_signal, traceback, NULL) : NULL;
    bool is_ours = answer != Py_True;

    Py_XDECREF(answer);
    PyErr_Restore(kind, exception, traceback);
    if (is_ours)
        PyErr_Clear();
    return is_ours;
}

/* The helper itself can fail, as at the limit of recursion. */
static PyObject *convert(PyObject *helper, PyObject *value)
{
    PyObject *result = call_helper(helper, value, NULL);

    return result || !forgive() ? result : PyBytes_FromString("?");
}

PyObject *text_of(PyObject *value)
{
    if (PyUnicode_CheckExact(value) && PyUnicode_GetLength(value) <= MAX_CHARACTERS) {
        PyObject *bytes = PyUnicode_AsUTF8String(value);

        if (bytes && strlen(string_in(bytes)) == (size_t)PyBytes_Size(bytes))
            return bytes;
        Py_XDECREF(bytes);
        PyErr_Clear();
    }
    return convert(constants.text, value);
}

static PyObject *argument_of(PyObject *value)
{
    int overflow = 1;

    if (PyUnicode_CheckExact(value))
        return text_of(value);
    if (PyLong_CheckExact(value))
        PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow && !PyFloat_CheckExact(value))
        return convert(constants.argument, value);
    Py_INCREF(value);
    return value;
}

/* Takes the reference to `item`. */
static bool append(PyObject *list, PyObject *item)
{
    bool is_added = item && PyList_Append(list, item) == 0;

    Py_XDECREF(item);
    return is_added;
}

PyObject *arguments_of(PyObject *keywords, PyObject **group)
{
    PyObject *list = PyList_New(0), *key, *value;

    for (Py_ssize_t at = 0; list && keywords && PyDict_Next(keywords, &at, &key, &value);) {
        bool is_group = group && PyUnicode_Check(key) && !PyUnicode_Compare(key, constants.group);

        if (is_group ? value != Py_None && !(*group = text_of(value))
                     : !append(list, text_of(key)) || !append(list, argument_of(value)))
            Py_CLEAR(list);
    }
    return list;
}

void fire_arguments(PyObject *arguments, unsigned flags)
{
    for (Py_ssize_t i = 0; arguments && i < PyList_Size(arguments); i += 2) {
        const char *key = string_in(PyList_GetItem(arguments, i));
        PyObject *value = PyList_GetItem(arguments, i + 1);

        if (PyLong_Check(value))
            tracebpf_fire_trusted_(TRACEBPF_ARG_INT_ | flags, key, NULL, NULL,
                                   PyLong_AsUnsignedLongLongMask(value));
        else if (PyFloat_Check(value))
            tracebpf_fire_trusted_(TRACEBPF_ARG_DOUBLE_ | flags, key, NULL, NULL,
                                   tracebpf_bits_(PyFloat_AsDouble(value)));
        else
            tracebpf_fire_trusted_(TRACEBPF_ARG_STR_ | flags, key, NULL, string_in(value), 0);
    }
}

void fire_text_argument(const char *key, PyObject *text)
{
    if (text)
        tracebpf_fire_trusted_(TRACEBPF_ARG_STR_, key, NULL, string_in(text), 0);
}
