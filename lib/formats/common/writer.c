#include "lib/formats/common/writer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct sink writer_new(const struct format *format, struct output *output)
{
    struct writer *writer = calloc(1, format->state_size ?: sizeof *writer);

    if (writer)
        *writer = (struct writer){.format = format, .output = output};
    output->trailer = format->trailer;
    return (struct sink){&format->ops, writer};
}

void writer_free(struct writer *writer)
{
    if (!writer)
        return;
    if (writer->format->release)
        writer->format->release(writer);
    sorter_free(writer->sorter);
    sorter_free(writer->second_sorter);
    free(writer);
}

void writer_fail(struct writer *writer, int error)
{
    if (!writer->output->error)
        writer->output->error = error;
}

void *writer_alloc(struct writer *writer, size_t size)
{
    void *memory = calloc(1, size);

    writer_fail(writer, memory ? 0 : ENOMEM);
    return memory;
}

void *writer_get_named(struct writer *writer, struct table *table, size_t size, struct text key)
{
    void *node = table_get(table, SIZE_MAX, size, key.data, key.size);

    writer_fail(writer, node ? 0 : ENOMEM);
    return node;
}

/* The error alone would send the user to the wrong disk. */
static void fail_to_sort(struct writer *writer, int error)
{
    writer_fail(writer, error);
    snprintf(writer->warning, sizeof writer->warning,
             "this format is sorted in temporary files, and that failed; set TMPDIR to a folder "
             "with room");
}

void writer_sort(struct writer *writer, struct sorter **sorter, struct sort_key key,
                 const void *data, size_t size)
{
    *sorter = *sorter ? *sorter : sorter_new();

    int error = *sorter ? sorter_add(*sorter, key, data, size) : -ENOMEM;
    if (error)
        fail_to_sort(writer, -error);
}

bool writer_next_sorted(struct writer *writer, struct sorter **sorter, struct sorted *record)
{
    int result = *sorter && !writer->output->error ? sorter_next(*sorter, record) : 0;

    if (result < 0)
        fail_to_sort(writer, -result);
    if (result <= 0) {
        sorter_free(*sorter);
        *sorter = NULL;
    }
    return result > 0;
}
