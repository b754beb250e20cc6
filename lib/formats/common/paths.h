/* The tree of distinct stacks with their self times, for the formats that make flame graphs. */
#pragma once

#include "lib/formats/common/writer.h"

/* The first byte of a key that is no span's name, since no name holds a NUL. */
#define PATH_NO_SPAN '\0'

enum path_kind {
    PATH_SPAN,        /* its key is its name */
    PATH_INCOMPLETE,  /* a span that has no time of its own */
    PATH_FUNCTION,    /* of samples; its key is PATH_NO_SPAN and its name */
    PATH_PLACEHOLDER, /* for one sample, until its stack has come */
    PATH_FILLED,      /* the same once it has, until its children have been moved up */
};

struct path_frame {
    struct table_node node;
    struct table children;
    uint64_t self;
    enum path_kind kind;
};

static inline struct text path_frame_name(const struct path_frame *frame)
{
    struct text key = table_key(frame);

    return frame->kind == PATH_FUNCTION ? (struct text){key.data + 1, key.size - 1} : key;
}

/* Such a writer's state, or its first member. */
struct paths {
    struct writer writer;
    struct table roots; /* whole after paths_finish() */
    struct table threads;
    struct table placeholders; /* by the id of their sample */
    size_t frame_count, filled_count;
    size_t pooling_delay; /* spans to take first, after a pooling that freed few frames */
    uint32_t restarted;   /* a thread whose stack the last event cut, or 0 */
};

/* The format needs all of these. */
void paths_on_event(void *state, const struct event *event);
void paths_on_measure(void *state, const struct span *span, bool counts);
void paths_on_thread_end(void *state, uint32_t serial);
void paths_on_sample_place(void *state, const struct sample *sample);
void paths_on_sample(void *state, const struct sample *sample);
void paths_finish(struct paths *paths);
void paths_release(void *state);

#define PATHS_OPS                                                                            \
    .event = paths_on_event, .measure = paths_on_measure, .thread_end = paths_on_thread_end, \
    .sample_place = paths_on_sample_place, .sample = paths_on_sample
