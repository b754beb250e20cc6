#include "lib/formats/common/writer.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#define FORMAT_ADDRESS(name) &(name),
const struct format *const formats[] = {EACH_FORMAT(FORMAT_ADDRESS) NULL};

static bool ends_with(struct text text, const char *suffix)
{
    size_t size = strlen(suffix);

    return text.size >= size && strncasecmp(text.data + text.size - size, suffix, size) == 0;
}

bool path_is_gzip(const char *path)
{
    return ends_with(text_of(path), ".gz");
}

const struct format *format_named(struct text name)
{
    for (const struct format *const *format = formats; *format; format++) {
        if (text_equal(name, text_of((*format)->name)))
            return *format;
    }
    return NULL;
}

const struct format *format_for_path(const char *path)
{
    struct text stem = {path, strlen(path) - (path_is_gzip(path) ? strlen(".gz") : 0)};
    const struct format *best = NULL;

    for (const struct format *const *format = formats; *format; format++) {
        const char *extension = (*format)->extension;

        if (extension && ends_with(stem, extension) &&
            (!best || strlen(extension) > strlen(best->extension)))
            best = *format;
    }
    return best;
}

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
