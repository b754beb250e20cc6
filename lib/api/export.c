#include "lib/api/export.h"

#include <stdlib.h>

/* The buffer holds the span, then its arguments, then all their strings. */
struct cursor {
    struct tracebpf_argument *argument;
    char *string;
};

static const char *export_text(struct cursor *cursor, struct text text)
{
    const char *copy = cursor->string;

    text_copy(&cursor->string, text);
    *cursor->string++ = 0;
    return copy;
}

static struct tracebpf_argument *export_argument(struct cursor *cursor,
                                                 const struct argument *argument)
{
    static const enum tracebpf_value_type types[] = {[VALUE_INT] = TRACEBPF_VALUE_INT,
                                                     [VALUE_DOUBLE] = TRACEBPF_VALUE_DOUBLE,
                                                     [VALUE_STRING] = TRACEBPF_VALUE_STRING};
    struct tracebpf_argument *copy = cursor->argument++;

    *copy = (struct tracebpf_argument){.size = sizeof *copy, .type = types[argument->value.type]};
    copy->key = export_text(cursor, argument->key);
    copy->string = export_text(cursor, argument->value.string);
    if (argument->value.type == VALUE_INT)
        copy->integer = argument->value.integer;
    else if (argument->value.type == VALUE_DOUBLE)
        copy->real = argument->value.real;
    return copy;
}

static size_t strings_size(const struct argument *argument)
{
    return argument->key.size + argument->value.string.size + 2;
}

static bool make_room(struct export_buffer *buffer, const struct span *span, struct cursor *cursor)
{
    size_t count = span->key != NULL;
    size_t size = span->name.size + span->group.size + span->text.size + 3 +
                  (span->key ? strings_size(span->key) : 0);

    for (const struct argument *argument = span->arguments; argument; argument = argument->next) {
        count++;
        size += strings_size(argument);
    }
    size += sizeof(struct tracebpf_span) + count * sizeof(struct tracebpf_argument);
    if (size > buffer->capacity) {
        free(buffer->data);
        buffer->data = malloc(2 * size);
        buffer->capacity = buffer->data ? 2 * size : 0;
    }
    if (!buffer->data)
        return false;
    cursor->argument = (void *)((char *)buffer->data + sizeof(struct tracebpf_span));
    cursor->string = (char *)(cursor->argument + count);
    return true;
}

const struct tracebpf_span *export_span(struct export_buffer *buffer, const struct span *span)
{
    static const enum tracebpf_incomplete flags[] = {[COMPLETE] = TRACEBPF_COMPLETE,
                                                     [NO_BEGIN] = TRACEBPF_NO_BEGIN,
                                                     [NO_END] = TRACEBPF_NO_END,
                                                     [ACROSS_GAP] = TRACEBPF_GAP};
    struct cursor cursor;

    if (!make_room(buffer, span, &cursor))
        return NULL;
    struct tracebpf_span *copy = buffer->data;
    *copy = (struct tracebpf_span){.size = sizeof *copy,
                                   .begin_ns = span->begin,
                                   .end_ns = span->end,
                                   .duration_ns = span->duration,
                                   .self_ns = span->self,
                                   .pid = span->pid,
                                   .tid = span->tid,
                                   .depth = span->depth,
                                   .incomplete = flags[span->incomplete]};
    copy->name = export_text(&cursor, span->name);
    copy->group = export_text(&cursor, span->group);
    copy->text = export_text(&cursor, span->text);
    if (span->key)
        copy->async_key = export_argument(&cursor, span->key);

    const struct tracebpf_argument **link = &copy->arguments;
    for (const struct argument *argument = span->arguments; argument; argument = argument->next) {
        struct tracebpf_argument *exported = export_argument(&cursor, argument);
        *link = exported;
        link = &exported->next;
    }
    return copy;
}
