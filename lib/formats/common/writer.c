#include "lib/formats/common/writer.h"

#include <errno.h>
#include <stdlib.h>

struct sink writer_new(const struct format *format, struct output *output)
{
    struct writer *writer = calloc(1, format->state_size);

    if (writer)
        *writer = (struct writer){.format = format, .output = output};
    output->trailer = format->trailer;
    return (struct sink){&format->ops, writer};
}

void writer_free(struct writer *writer)
{
    if (writer && writer->format->release)
        writer->format->release(writer);
    free(writer);
}

void writer_fail(struct writer *writer, int error)
{
    if (!writer->output->error)
        writer->output->error = error;
}

void *writer_add_named(struct writer *writer, struct table *table, size_t size, struct text key)
{
    void *node = table_add_new(table, size, key.data, key.size);

    if (!node)
        writer_fail(writer, ENOMEM);
    return node;
}
