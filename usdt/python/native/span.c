/* SPDX-License-Identifier: MIT */
/* span() and what it returns. Untraced, that only keeps its arguments. */
#include "nesting.h"

struct span {
    PyObject ob_base;
    PyObject *names;        /* a tuple of its name, if it has one */
    PyObject *keywords;     /* or NULL */
    struct open_span *uses; /* the latest first */
};

PyTypeObject *span_type;

/* Such as a function, or what another decorator has made of one. */
static bool may_be_decorated(PyObject *name)
{
    return !PyUnicode_CheckExact(name) && !PyLong_CheckExact(name) && !PyType_Check(name) &&
           (PyCallable_Check(name) || PyObject_HasAttrString((PyObject *)Py_TYPE(name), "__get__"));
}

static PyObject *new_span(PyObject *module, PyObject *names, PyObject *keywords)
{
    Py_ssize_t count = PyTuple_Size(names);

    (void)module;
    if (count > 1)
        return PyErr_Format(PyExc_TypeError,
                            "span() takes one name; give the rest as keywords, as in group=\"io\"");
    if (count && may_be_decorated(PyTuple_GetItem(names, 0)) &&
        !(keywords && PyDict_Size(keywords)))
        return PyObject_CallFunctionObjArgs(constants.take_function, constants.span,
                                            PyTuple_GetItem(names, 0), NULL);

    struct span *span = PyObject_GC_New(struct span, span_type);
    if (!span)
        return NULL;
    Py_INCREF(names);
    Py_XINCREF(keywords);
    span->names = names;
    span->keywords = keywords;
    span->uses = NULL;
    PyObject_GC_Track(span);
    return (PyObject *)span;
}

/* A `with` block that has no name goes by its function's. */
static PyObject *name_of(const struct span *span)
{
    if (PyTuple_Size(span->names))
        return text_of(PyTuple_GetItem(span->names, 0));

    PyObject *frame = (PyObject *)PyEval_GetFrame();
    PyObject *code = frame ? PyObject_GetAttr(frame, constants.f_code) : NULL;
    PyObject *name = code ? PyObject_GetAttrString(code, "co_name") : NULL;
    PyObject *text = forgive() ? text_of(name ? name : Py_None) : NULL;

    Py_XDECREF(name);
    Py_XDECREF(code);
    return text;
}

static bool begin(struct span *span)
{
    PyObject *group = NULL;
    PyObject *arguments = span->keywords ? arguments_of(span->keywords, &group) : NULL;
    PyObject *name = arguments || !span->keywords ? name_of(span) : NULL;
    struct open_span *use = name ? nesting_begin(name, group, arguments) : NULL;

    if (!name)
        Py_XDECREF(group);
    Py_XDECREF(arguments);
    if (!use)
        return forgive();
    use->next = span->uses;
    span->uses = use;
    return true;
}

static PyObject *enter(PyObject *object, PyObject *unused)
{
    (void)unused;
    if (is_traced() && !begin((struct span *)object))
        return NULL;
    Py_INCREF(object);
    return object;
}

/* Of the uses that no `with` statement entered itself, the one that the running code is in. */
static struct open_span **find_wrapped_use(struct span *span, PyObject *frame)
{
    struct open_span **found = NULL;

    /* Running frames keep their objects alive. */
    for (; span->uses->next && frame && frame != Py_None; Py_XDECREF(frame)) {
        for (struct open_span **at = &span->uses; *at; at = &(*at)->next) {
            if (!(*at)->place.with_frame && (*at)->place.frame == frame && nesting_is_at_home(*at))
                return at;
        }
        frame = PyObject_GetAttr(frame, constants.f_back);
    }
    PyErr_Clear();
    for (struct open_span **at = &span->uses; *at; at = &(*at)->next) {
        if (!(*at)->place.with_frame && nesting_is_at_home(*at))
            return at;
        found = found || (*at)->place.with_frame ? found : at;
    }
    return found;
}

/* One object may be open in several threads and tasks, each of which must end its own use. */
static struct open_span *take_use(struct span *span)
{
    PyObject *frame = (PyObject *)PyEval_GetFrame();
    struct open_span **link = &span->uses, *use;

    while (*link && (!frame || (*link)->place.with_frame != frame))
        link = &(*link)->next;
    if (!*link && !(link = find_wrapped_use(span, frame)))
        return NULL;
    use = *link;
    *link = use->next;
    return use;
}

/* Closing a generator is no failure. */
static PyObject *name_of_exception(PyObject *kind)
{
    if (kind == Py_None || kind == PyExc_GeneratorExit || !TRACEBPF_ENABLED())
        return NULL;

    PyObject *name = PyObject_GetAttrString(kind, "__name__");
    PyObject *text = name ? PyUnicode_AsUTF8String(name) : NULL;

    PyErr_Clear();
    Py_XDECREF(name);
    return text;
}

static bool end_unseen(const struct span *span)
{
    PyObject *given = span->keywords ? PyDict_GetItem(span->keywords, constants.group) : NULL;
    PyObject *group = given && given != Py_None ? text_of(given) : NULL;
    PyObject *name = PyErr_Occurred() ? NULL : name_of(span);

    if (name)
        nesting_end_unseen(name, group);
    Py_XDECREF(name);
    Py_XDECREF(group);
    return forgive();
}

static PyObject *leave(PyObject *object, PyObject *const *arguments, Py_ssize_t count)
{
    struct span *span = (struct span *)object;
    struct open_span *use = span->uses ? take_use(span) : NULL;

    if (use) {
        PyObject *exception = count ? name_of_exception(arguments[0]) : NULL;

        nesting_end(use, exception);
        Py_XDECREF(exception);
        Py_DECREF(use);
    } else if (is_traced() && !end_unseen(span)) {
        return NULL;
    }
    Py_INCREF(Py_None);
    return Py_None;
}

static PyObject *decorate(PyObject *object, PyObject *arguments, PyObject *keywords)
{
    const struct span *span = (struct span *)object;
    PyObject *function;

    (void)keywords;
    if (!PyArg_UnpackTuple(arguments, "span", 1, 1, &function))
        return NULL;
    return PyObject_CallFunctionObjArgs(constants.decorate, constants.span, function, span->names,
                                        span->keywords ? span->keywords : Py_None, NULL);
}

static int traverse(PyObject *object, visitproc visit, void *arg)
{
    Py_VISIT(((struct span *)object)->names);
    Py_VISIT(((struct span *)object)->keywords);
    Py_VISIT(span_type);
    return 0;
}

static void abandon_uses(struct span *span)
{
    PyObject *kind, *exception, *traceback;

    PyErr_Fetch(&kind, &exception, &traceback);
    for (struct open_span *use; (use = span->uses); Py_DECREF(use)) {
        span->uses = use->next;
        nesting_abandon(use);
    }
    PyErr_Restore(kind, exception, traceback);
}

static void free_span(PyObject *object)
{
    struct span *span = (struct span *)object;

    PyObject_GC_UnTrack(span);
    if (span->uses)
        abandon_uses(span);
    Py_DECREF(span->names);
    Py_XDECREF(span->keywords);
    PyObject_GC_Del(span);
    Py_DECREF(span_type);
}

static PyObject *refuse(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    (void)type, (void)arguments, (void)keywords;
    return PyErr_Format(PyExc_TypeError, "a Span comes from tracebpf.span(), in lower case");
}

static PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS, NULL}, {"__exit__", METHOD(leave), METH_FASTCALL, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_doc, "What span() returns: a context manager, and a decorator."},
    {Py_tp_methods, methods},
    {Py_tp_new, refuse},
    {Py_tp_call, decorate},
    {Py_tp_traverse, traverse},
    {Py_tp_dealloc, free_span},
    {0}};

PyType_Spec span_spec = {"tracebpf.Span", sizeof(struct span), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};

PyMethodDef span_methods[] = {
    {"span", METHOD(new_span), METH_VARARGS | METH_KEYWORDS,
     "span(name=None, /, *, group='', **arguments)\n--\n\n"
     "A span around a `with` block, or each call of a decorated function."},
    {0}};
