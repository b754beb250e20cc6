/*
 * A pipeline to feed by hand, which writes down what comes out. Times count from the trace's start.
 *
 * A span is logged as "DEPTH NAME[GROUP] BEGIN..END self=N", then its arguments and its flag. A
 * row is "NAME[GROUP] count=N total=N self=N". Thread 1 and the default group go unmentioned.
 */
#ifndef TESTS_UNIT_SUPPORT_TRACE_H
#define TESTS_UNIT_SUPPORT_TRACE_H

#include "lib/pipeline/pipeline.h"
#include "tests/unit/support/checks.h"
#include "tests/unit/support/test.h"

#define START UINT64_C(1000000)

/* Functions that fire markers. */
enum {
    MAIN = 1,
    F,
    G,
    OPENER,
    CLOSER
};

struct trace {
    struct pipeline *pipeline;
    struct filter filter;
    struct totals totals; /* these three are set by trace_finish() */
    char *log, *rows;
};

extern struct trace trace;

/* Replaces the last trace. Thread 1 of process 1 exists; `filter` may be NULL. */
void trace_start(const struct filter *filter);
void trace_start_with(const struct filter *filter, const struct sink *sinks, size_t count);
void trace_finish(uint64_t time);
/* Takes thread 0 for 1, and adds START to each of the event's times. */
void trace_add(struct event event);

/* For a pipeline that the caller or a reader makes: adds the sinks that log and check it. */
struct pipeline_setup trace_open(const struct filter *filter, const struct sink *sinks,
                                 size_t count);
void trace_close(void);

static inline struct text text_itself(struct text text)
{
    return text;
}

/* The macros below take a C string or a struct text wherever they take a string. */
#define AS_TEXT(string) _Generic(string, struct text : text_itself, default : text_of)(string)
#define INT(number) ((struct value){VALUE_INT, .integer = (int64_t)(number)})
#define REAL(number) ((struct value){VALUE_DOUBLE, .real = (number)})
#define STRING(text) ((struct value){VALUE_STRING, .string = AS_TEXT(text)})

/*
 * Each of these takes further members of struct event. Name those by way of the kind's own struct,
 * as in `.begin.edge.group`: only the union's last named member is initialised, so `.edge` is not
 * enough.
 */
#define FIRE(what, when, ...) \
    trace_add((struct event){.kind = EVENT_##what, .time = when, __VA_ARGS__})
#define BEGIN(when, title, ...) FIRE(BEGIN, when, .begin.edge.name = AS_TEXT(title), __VA_ARGS__)
#define END(when, ...) FIRE(END, when, __VA_ARGS__)
#define END_AS(when, title, ...) END(when, .end.edge.name = AS_TEXT(title), __VA_ARGS__)
#define ENTER(when, title, function) \
    BEGIN(when, title, .begin.is_scope = true, .begin.origin = function)
#define LEAVE(when, title, function) \
    END_AS(when, title, .end.is_scope = true, .end.origin = function)
#define ARGUMENT(when, title, content, ...) \
    FIRE(ARGUMENT, when, .argument.key = AS_TEXT(title), .argument.value = content, __VA_ARGS__)
#define ASYNC(edge, when, title, id, ...) \
    FIRE(ASYNC_##edge, when, .async.name = AS_TEXT(title), .async.key = id, __VA_ARGS__)
#define INSTANT(when, title, ...) FIRE(INSTANT, when, .instant.name = AS_TEXT(title), __VA_ARGS__)
#define LOG(when, line, ...) FIRE(LOG, when, .log = AS_TEXT(line), __VA_ARGS__)
#define COUNTER(when, title, content, ...) \
    FIRE(COUNTER, when, .counter.name = AS_TEXT(title), .counter.value = content, __VA_ARGS__)
#define GAP(when, until, lost, ...) FIRE(GAP, when, .gap = {lost, until}, __VA_ARGS__)
#define BLIND(when, end, ...) FIRE(BLIND, when, .blind.until = end, __VA_ARGS__)
#define STACK(when, lines, ...) FIRE(STACK, when, .stack.frames = AS_TEXT(lines), __VA_ARGS__)
/* A thread's id is its serial number, and so is its process's. */
#define THREAD(when, serial, owner, ...)                                                      \
    FIRE(THREAD, when, .thread = serial, .description.tid = serial, .description.pid = owner, \
         .description.process = owner, __VA_ARGS__)

void add_thread(uint32_t thread, uint32_t process);
/* Of any thread. */
void lose_switches(uint64_t time, uint64_t count);
size_t count_of(const char *string, const char *part);

#endif
