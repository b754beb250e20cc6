#include "lib/writers/writer.h"

#include <stdlib.h>
#include <strings.h>

const struct format *const formats[] = {
    &chrome_format, &capture_format, &summary_format, &csv_format, &stats_format, NULL,
};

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

    for (const struct format *const *format = formats; *format; format++) {
        if ((*format)->extension && ends_with(stem, (*format)->extension))
            return *format;
    }
    return NULL;
}

struct sink writer_new(const struct format *format, struct output *output)
{
    struct writer *writer = calloc(1, format->state_size);

    if (writer)
        writer->output = output;
    output->trailer = format->trailer;
    return (struct sink){&format->ops, writer};
}
