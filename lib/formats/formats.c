#include "lib/formats/formats.h"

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
