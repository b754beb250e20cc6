/* What a builder holds at this moment. A sink may ask too, but restate only from `event`. */
#ifndef LIB_SPANS_INSPECT_H
#define LIB_SPANS_INSPECT_H

#include "lib/spans/builder.h"

struct open_span {
    struct text name, group;
    uint64_t begin; /* as in struct span */
    uint64_t age;   /* how long it has certainly been open */
    uint32_t pid, tid;
    uint32_t thread; /* that began it, or 0 if that one is gone */
};

/* Visits the spans that are open, but for those that a pause, --only or --exclude leaves out. */
void builder_each_open(const struct builder *builder, uint64_t now,
                       void (*visit)(void *context, const struct open_span *span), void *context);

bool builder_has_thread(const struct builder *builder, uint32_t thread);

/* Whether a wait that ended at `since` or later, or has yet to end, awaits its stack. */
bool builder_awaits_stack(const struct builder *builder, uint64_t since);

/* Adds a wait up to `end` for each thread that is still blocked, and whose stack has come. */
void builder_cut_waits(struct builder *builder, uint64_t end);

/* Absent if the process is not known. */
struct text builder_process_name(const struct builder *builder, uint32_t pid);

struct restater {
    void (*take)(void *context, const struct event *event);
    /* After this, at most RESTATE_OVERRUN more events come. */
    bool (*is_full)(void *context);
    void *context;
};

#define RESTATE_OVERRUN 5

/*
 * Makes the events that would bring a new builder to the same threads, pauses, open spans and
 * scheduler states.
 * Returns false if some had to be left out.
 */
bool builder_restate(const struct builder *builder, const struct restater *restater);

#endif
