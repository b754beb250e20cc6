/*
 * A builder to feed by hand, which writes down what comes out. Times count from the trace's start.
 *
 * A span is logged as "DEPTH NAME[GROUP] BEGIN..END self=N", then its arguments and its flag. A
 * row is "NAME[GROUP] count=N total=N self=N". Thread 1 and the default group go unmentioned.
 */
#ifndef TESTS_UNIT_SUPPORT_TRACE_H
#define TESTS_UNIT_SUPPORT_TRACE_H

#include "lib/spans/builder.h"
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
    struct builder *builder;
    struct filter filter;
    struct totals totals; /* these three are set by trace_finish() */
    char *log, *rows;
};

extern struct trace trace;

/* Replaces the last trace. Thread 1 of process 1 exists; `filter` may be NULL. */
void trace_start(const struct filter *filter);
void trace_start_with(const struct filter *filter, const struct sink *sinks, size_t count);
void trace_finish(uint64_t time);
void trace_add(struct event event);

/* For a builder that a reader makes. Returns `count` + 2 sinks. */
const struct sink *trace_open(const struct filter *filter, const struct sink *sinks, size_t count);
void trace_close(void);

/* Takes further fields of struct event. The thread is 1 unless they say otherwise. */
#define FIRE(what, when, ...) \
    trace_add((struct event){.kind = EVENT_##what, .time = when, __VA_ARGS__})
#define BEGIN(when, title, ...) FIRE(BEGIN, when, .name = text_of(title), __VA_ARGS__)
#define END(when, ...) FIRE(END, when, __VA_ARGS__)
#define ENTER(when, title, function) BEGIN(when, title, .scoped = true, .origin = function)
#define LEAVE(when, title, function) \
    END(when, .name = text_of(title), .scoped = true, .origin = function)

/* Ids equal serial numbers. */
void add_thread(uint32_t thread, uint32_t process);
/* Of any thread. */
void lose_switches(uint64_t time, uint64_t count);
size_t count_of(const char *string, const char *part);

#endif
