/*
 * The quick way to write a span that has no arguments of its own. Where a thread does the writing,
 * it gets only a shorthand, since moving whole events between CPUs costs as much as making them.
 */
#pragma once

#include "lib/base/digits.h"
#include "lib/base/output.h"

#define TEMPLATE_BITS 12
#define TEMPLATE_BLOCK 48
#define MAX_TEMPLATE_EVENT 1024
#define ARGS_OPENING ",\"args\":{"

/* The text of a stack span's event around its numbers. */
struct span_template {
    uint64_t label_hash;
    const char *location;
    uint32_t pid, tid;
    uint8_t head_size; /* 0 if the texts are too long */
    uint8_t tail_size;
    bool is_sent;                  /* to the writing thread */
    char head[4 * TEMPLATE_BLOCK]; /* up to its time */
    char tail[3 * TEMPLATE_BLOCK]; /* from its location up to its overhead */
};

struct __attribute__((packed, may_alias)) short_event {
    char escape;       /* 0, which JSON never has */
    bool has_template; /* which follows, and is the slot's from now on */
    uint16_t slot;
    uint64_t time, duration, overhead;
};

/* An output's `expand`, whose state is a zeroed array of templates. */
void templates_expand(void *templates, struct output *file, const char *data, size_t size);

/* Each of these returns the end of what it has written. */

static inline char *put_microseconds(char *to, uint64_t ns)
{
    to = digits_put_thousandths(to, ns);
    /* Older Perfetto truncates through a double; a fourth decimal saves the nanosecond. */
    *to = '1';
    return to + ((double)(int64_t)ns / 1000 * 1000 < (double)(int64_t)ns);
}

/* Copies whole blocks, which takes no call, and so writes past the text's end. */
static inline char *put_blocks(char *to, const char *text, size_t size)
{
    for (size_t at = 0; at < size; at += TEMPLATE_BLOCK)
        memcpy(to + at, text + at, TEMPLATE_BLOCK);
    return to + size;
}

#define PUT_LITERAL(to, literal) ((char *)mempcpy(to, literal, sizeof(literal) - 1))

static inline char *put_times(char *to, const struct span_template *template,
                              const struct short_event *event)
{
    to = put_microseconds(put_blocks(to, template->head, template->head_size), event->time);
    return put_microseconds(PUT_LITERAL(to, ",\"dur\":"), event->duration);
}

static inline char *put_tail(char *to, const struct span_template *template,
                             const struct short_event *event)
{
    return PUT_LITERAL(
        digits_put(put_blocks(to, template->tail, template->tail_size), event->overhead), "}");
}

/* A span has a location and an overhead, or neither. */
static inline char *put_event(char *to, const struct span_template *template,
                              const struct short_event *event)
{
    to = put_times(to, template, event);
    if (event->overhead)
        to = put_tail(PUT_LITERAL(to, ARGS_OPENING), template, event);
    return PUT_LITERAL(to, "}");
}

static inline char *put_shorthand(char *to, struct span_template *template,
                                  const struct short_event *event)
{
    struct short_event *put = (struct short_event *)to;
    bool is_new = !template->is_sent;

    /* One by one, since loading a struct that was just stored in parts stalls the CPU. */
    put->escape = 0;
    put->has_template = is_new;
    put->slot = event->slot;
    put->time = event->time;
    put->duration = event->duration;
    put->overhead = event->overhead;
    template->is_sent = true;
    to += sizeof *put;
    return is_new ? mempcpy(to, template, sizeof *template) : to;
}
