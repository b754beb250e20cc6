/* SPDX-License-Identifier: MIT */
/* Puts the module tracebpf._native together. */
#include "nesting.h"

#define KIND(name)                \
    {                             \
#name, TRACEBPF_##name##_ \
    }
#define EACH(row, table) \
    for (__typeof__(&(table)[0]) row = (table); row < (table) + sizeof(table) / sizeof *row; row++)

struct constants constants;

static const struct {
    PyObject **constant;
    const char *module, *name; /* with no module, the name itself is wanted */
} wanted[] = {
    {&constants.text, "tracebpf._values", "text"},
    {&constants.argument, "tracebpf._values", "argument"},
    {&constants.place, "tracebpf._bytecode", "place"},
    {&constants.decorate, "tracebpf._decorators", "decorate"},
    {&constants.take_function, "tracebpf._decorators", "take_function"},
    {&constants.current_task, "tracebpf._loops", "current_task"},
    {&constants.is_from_signal, "tracebpf._values", "is_from_signal"},
    {&constants.modules, "sys", "modules"},
    {&constants.threads, "threading", "_active"},
    {&constants.f_back, NULL, "f_back"},
    {&constants.f_code, NULL, "f_code"},
    {&constants.f_lasti, NULL, "f_lasti"},
    {&constants.group, NULL, "group"},
    {&constants.name, NULL, "_name"}, /* `name` is a property, which would run Python code */
    {&constants.get_name, NULL, "get_name"},
    {&constants.parent, NULL, "parent"},
    {&constants.greenlet, NULL, "greenlet._greenlet"},
};

static const struct {
    const char *name;
    unsigned kind;
} kinds[] = {KIND(ASYNC_BEGIN), KIND(ASYNC_END),   KIND(TIMER_START),    KIND(TIMER_STOP),
             KIND(LOG),         KIND(COUNTER_INT), KIND(COUNTER_DOUBLE), KIND(FLOW_OUT),
             KIND(FLOW_IN),     KIND(PAUSE),       KIND(RESUME),         KIND(SNAPSHOT)};

static bool find_constants(void)
{
    EACH (row, wanted) {
        PyObject *module = row->module ? PyImport_ImportModule(row->module) : NULL;

        if (module)
            *row->constant = PyObject_GetAttrString(module, row->name);
        else if (!row->module)
            *row->constant = PyUnicode_InternFromString(row->name);
        Py_XDECREF(module);
        if (!*row->constant)
            return false;
    }
    return true;
}

/* The reference that it returns is never given up. */
static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyObject *type = PyType_FromSpec(spec);

    if (type && PyObject_SetAttrString(module, strrchr(spec->name, '.') + 1, type) != 0)
        Py_CLEAR(type);
    return (PyTypeObject *)type;
}

static bool fill(PyObject *module)
{
    PyMethodDef *tables[] = {span_methods,     marker_methods,  visit_methods,
                             function_methods, watcher_methods, NULL};

    for (PyMethodDef **table = tables; *table; table++) {
        if (PyModule_AddFunctions(module, *table) != 0)
            return false;
    }
    EACH (row, kinds) {
        if (PyModule_AddIntConstant(module, row->name, row->kind) != 0)
            return false;
    }
    return find_constants() && nesting_start() && add_type(module, &switch_spec) &&
           (span_type = add_type(module, &span_spec)) &&
           (constants.span = PyObject_GetAttrString(module, "span"));
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): Python chooses the name */
PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tracebpf._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);

    if (module && !fill(module))
        Py_CLEAR(module);
    return module;
}
