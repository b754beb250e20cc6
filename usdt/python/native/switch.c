/* SPDX-License-Identifier: MIT */
/*
 * A class attribute that is one method while a tracer is attached, and otherwise another. It is in
 * C so that the untraced method costs no call of a Python function.
 */
#include "native.h"

struct method_switch {
    PyObject ob_base;
    PyObject *original;
    PyObject *untraced, *traced; /* the __get__ of each method */
};

static PyObject *new_switch(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *untraced, *traced;

    (void)keywords;
    if (!PyArg_UnpackTuple(arguments, "Switch", 2, 2, &untraced, &traced))
        return NULL;

    struct method_switch *made = (struct method_switch *)PyType_GenericAlloc(type, 0);
    if (made) {
        Py_INCREF(untraced);
        made->original = untraced;
    }
    if (made && (!(made->untraced = PyObject_GetAttrString(untraced, "__get__")) ||
                 !(made->traced = PyObject_GetAttrString(traced, "__get__"))))
        Py_CLEAR(made);
    return (PyObject *)made;
}

static PyObject *bind(PyObject *object, PyObject *instance, PyObject *owner)
{
    const struct method_switch *both = (struct method_switch *)object;

    return PyObject_CallFunctionObjArgs(TRACEBPF_ENABLED() && instance ? both->traced
                                                                       : both->untraced,
                                        instance ? instance : Py_None, owner, NULL);
}

/* To whatever inspects the class, as unittest.mock does, it passes for the original. */
static PyObject *get_attribute(PyObject *object, PyObject *name)
{
    return PyObject_GetAttr(((struct method_switch *)object)->original, name);
}

static PyObject *call(PyObject *object, PyObject *arguments, PyObject *keywords)
{
    return PyObject_Call(((struct method_switch *)object)->original, arguments, keywords);
}

static void free_switch(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);

    Py_XDECREF(((struct method_switch *)object)->untraced);
    Py_XDECREF(((struct method_switch *)object)->traced);
    Py_DECREF(((struct method_switch *)object)->original);
    PyObject_Free(object);
    Py_DECREF(type);
}

static PyType_Slot slots[] = {{Py_tp_new, new_switch},         {Py_tp_descr_get, bind},
                              {Py_tp_getattro, get_attribute}, {Py_tp_call, call},
                              {Py_tp_dealloc, free_switch},    {0}};

PyType_Spec switch_spec = {"tracebpf._native.Switch", sizeof(struct method_switch), 0,
                           Py_TPFLAGS_DEFAULT, slots};
