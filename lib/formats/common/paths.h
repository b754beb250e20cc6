/* The tree of distinct stacks with their self times, for the formats that make flame graphs. */
#pragma once

#include "lib/formats/common/writer.h"

/* Its key is its name. */
struct path_frame {
    struct table_node node;
    struct table children;
    uint64_t self;
};

/* Such a writer's state, or its first member. */
struct paths {
    struct writer writer;
    struct table roots; /* whole once every thread has ended, as it has by `finish` */
    struct table threads;
    size_t frame_count;
    size_t pooling_delay; /* spans to take first, after a pooling that freed few frames */
    uint32_t restarted;   /* a thread whose stack the last event cut, or 0 */
};

/* The format needs all of these. */
void paths_on_event(void *state, const struct event *event);
void paths_on_measure(void *state, const struct span *span, bool counts);
void paths_on_thread_end(void *state, uint32_t serial);
void paths_release(void *state);

#define PATHS_OPS \
    .event = paths_on_event, .measure = paths_on_measure, .thread_end = paths_on_thread_end
