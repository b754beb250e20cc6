/* SPDX-License-Identifier: MIT */
/*
 * The tracer puts a new span inside the top of its thread's stack, or inside the async span that
 * the thread has entered last. This file enters and leaves async spans so that this is right.
 * A generator shares its caller's context, so its spans are found by their frames.
 */
#include "nesting.h"

#include "visits.h"

static _Thread_local struct open_span *top; /* of this thread's stack */
static PyObject *by_frame;                  /* the innermost span of each, by its address */
static uint64_t last_number;

static void pop(void)
{
    struct open_span *popped = top;

    top = popped->outer;
    popped->outer = NULL;
    if (popped->has_inherited)
        visits_leave_down_to(0);
    release(popped);
}

/* The top span is to outlive its parent, or will never end. */
static void make_top_async(void)
{
    functions_abandon(top->calls);
    tracebpf_fire_trusted_(TRACEBPF_MAKE_ASYNC_, NULL, NULL, NULL,
                           tracebpf_automatic_id_(top->number));
    top->place = (struct place){.kind = IN_FRAME, .with_frame = top->place.with_frame};
    pop();
}

/* Catches up with the spans of this thread that another has ended. */
static void drop_closed(void)
{
    while (top && top->is_closed)
        make_top_async();
    while (!visits.step.task && visits.count && visits.spans[visits.count - 1]->is_closed)
        visits_leave_down_to(visits.count - 1);
}

static struct open_span *find_in_frame(const void *frame)
{
    PyObject *key = PyLong_FromVoidPtr((void *)frame);
    PyObject *found = key ? PyDict_GetItem(by_frame, key) : NULL;

    Py_XDECREF(key);
    return (struct open_span *)found;
}

static void set_in_frame(const void *frame, struct open_span *span)
{
    PyObject *key = PyLong_FromVoidPtr((void *)frame);

    if (!key ||
        (span ? PyDict_SetItem(by_frame, key, (PyObject *)span) : PyDict_DelItem(by_frame, key)))
        PyErr_Clear();
    Py_XDECREF(key);
}

/* A span in a running frame may be further in than the one that the tracer knows as innermost. */
static struct open_span *find_innermost(void)
{
    drop_closed();

    struct open_span *known =
        visits.count && (!top || top->visits < visits.count) ? visits.spans[visits.count - 1] : top;
    PyObject *frame = PyDict_Size(by_frame) ? (PyObject *)PyEval_GetFrame() : NULL;

    /* Running frames keep their objects alive. */
    for (; frame && frame != Py_None && frame != visits.step.frame; Py_XDECREF(frame)) {
        struct open_span *found = find_in_frame(frame);
        bool is_last = known && known->place.frame == frame;

        if (found && (!is_last || found->number > known->number))
            return found;
        if (is_last)
            break;
        frame = PyObject_GetAttr(frame, constants.f_back);
    }
    PyErr_Clear();
    return known;
}

bool nesting_is_at_home(const struct open_span *span)
{
    return span->thread == &visits && (!visits.step.task || span->place.task == visits.step.task);
}

bool nesting_enter_innermost(struct open_span **entered)
{
    struct open_span *span = find_innermost();

    *entered = NULL;
    if (!span || span->place.kind == ON_STACK)
        return !is_in_greenlet(); /* The stack is the main greenlet's. */
    /* The spans of the functions that a step has resumed lie above its visits. */
    if (span->place.kind == IN_FRAME || functions_are_traced()) {
        fire(TRACEBPF_ASYNC_ENTER_, span);
        *entered = hold(span);
    }
    return true;
}

void nesting_leave_innermost(struct open_span *span)
{
    if (span)
        fire_leave(span);
    release(span);
}

/* Makes the span the innermost of its task, thread or frame. */
static void link_async(struct open_span *span)
{
    const struct place *place = &span->place;

    if (place->is_inherited)
        visits_add_task_span(span);
    if (place->kind != IN_FRAME) {
        visits_enter(span);
        return;
    }
    fire(TRACEBPF_ASYNC_ENTER_, span);
    if (!place->frame)
        return;
    if (!place->is_inherited)
        span->outer = hold(find_in_frame(place->frame));
    set_in_frame(place->frame, span);
    span->held_frame = place->is_bounded ? NULL : (PyObject *)place->frame;
    Py_XINCREF(span->held_frame);
}

static void fire_begin(struct open_span *span, struct open_span *parent)
{
    bool is_on_stack = span->place.kind == ON_STACK;
    bool enters_parent = parent && parent->place.kind == IN_FRAME;

    if (is_on_stack && !parent && !visits.step.task) {
        visits_enter_task_spans();
        span->has_inherited = visits.count;
    }
    span->visits = visits.count;
    span->calls = functions_depth();
    if (enters_parent)
        fire(TRACEBPF_ASYNC_ENTER_, parent);
    fire(is_on_stack ? TRACEBPF_BEGIN_ | TRACEBPF_SCOPED_ : TRACEBPF_ASYNC_BEGIN_, span);
    if (enters_parent)
        fire_leave(parent);
    if (is_on_stack) {
        span->outer = top;
        top = hold(span);
    } else {
        link_async(span);
    }
}

static PyObject *name_of_task(PyObject *task)
{
    PyObject *method = PyObject_GetAttr(task, constants.get_name);
    PyObject *name = method ? call_helper(method, NULL, NULL) : NULL;
    PyObject *text = name && name != Py_None ? text_of(name) : NULL;

    Py_XDECREF(name);
    Py_XDECREF(method);
    return text;
}

struct open_span *nesting_begin(PyObject *name, PyObject *group, PyObject *arguments)
{
    struct open_span *span = open_span_new();
    PyObject *task = NULL, *task_name = NULL;

    if (!span) {
        Py_DECREF(name);
        Py_XDECREF(group);
        return NULL;
    }
    span->name = name;
    span->group = group;
    span->thread = &visits;
    functions_follow_tracer();

    bool is_placed = place_find(&span->place, visits.step.task, &task);
    struct open_span *parent = is_placed ? hold(find_innermost()) : NULL;

    if (task && (!parent || parent->place.task != task))
        task_name = name_of_task(task);
    if (is_placed && forgive()) {
        if (span->place.kind != ON_STACK && visits.count == MAX_VISITS)
            span->place.kind = IN_FRAME;
        span->number = ++last_number;
        emit_thread_name();
        fire_begin(span, parent);
        fire_text_argument("task", task_name);
        fire_arguments(arguments, 0);
        if (span->place.kind == IN_FRAME)
            fire_leave(span);
    } else {
        Py_CLEAR(span);
    }
    release(parent);
    Py_XDECREF(task_name);
    Py_XDECREF(task);
    return span;
}

void nesting_abandon(struct open_span *span)
{
    const void *frame = span->place.frame;

    span->is_closed = true;
    if (span->place.is_inherited)
        visits_close_task_span();
    visits_leave(span);
    if (span->place.kind == IN_FRAME && frame && find_in_frame(frame) == span) {
        struct open_span *outer = first_open(&span->outer);

        set_in_frame(frame, outer && outer->place.frame == frame && outer->place.kind == IN_FRAME
                                ? outer
                                : NULL);
    }
    Py_CLEAR(span->held_frame);
}

static void end_on_stack(struct open_span *span, PyObject *exception)
{
    const struct open_span *found = top;

    while (found && found != span)
        found = found->outer;
    /* Only the thread that began it can take it off its stack, and will flag it. */
    span->is_closed = true;
    if (!found)
        return;
    while (top != span)
        make_top_async();
    functions_abandon(span->calls);
    if (visits.count == span->visits)
        fire_text_argument("exception", exception);
    fire(TRACEBPF_END_ | TRACEBPF_SCOPED_, span);
    pop();
}

void nesting_end(struct open_span *span, PyObject *exception)
{
    if (span->place.kind == ON_STACK) {
        end_on_stack(span, exception);
        return;
    }
    nesting_abandon(span);
    if (exception)
        tracebpf_fire_trusted_(TRACEBPF_ARG_STR_ | TRACEBPF_FOR_NEXT_, "exception", NULL,
                               string_in(exception), 0);
    fire(TRACEBPF_ASYNC_END_, span);
}

void nesting_end_unseen(PyObject *name, PyObject *group)
{
    struct open_span span = {.name = name, .group = group, .number = ++last_number};
    /* With any span of ours on the stack, an end there would close that one. */
    bool is_on_stack = place_is_plain() && !visits.step.task && !top && !functions_depth();

    if (PyErr_Occurred())
        return;
    emit_thread_name();
    fire(is_on_stack ? TRACEBPF_END_ | TRACEBPF_SCOPED_ : TRACEBPF_ASYNC_END_, &span);
}

bool nesting_start(void)
{
    return open_span_start() && visits_start() && (by_frame = PyDict_New());
}
