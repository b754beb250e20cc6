#include "loader/session/dump_names.h"

#include "loader/os/log.h"

#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>

/* Standard output, a pipe, a device or a URL, which keeps its name. */
static bool is_stream(const struct destination *destination)
{
    struct stat status;

    return destination_is_stdout(destination) || destination_is_url(destination) ||
           (stat(destination->path, &status) == 0 && !S_ISREG(status.st_mode));
}

bool dump_names_check(const struct options *options)
{
    for (size_t i = 0; i < options->output_count; i++) {
        const struct destination *output = &options->outputs[i];

        if (format_grows(output->format) && is_stream(output) && !destination_is_url(output) &&
            strcmp(output->path, "/dev/null") != 0) {
            log_error("--flight writes a numbered file for each dump, so the %s output cannot go "
                      "to '%s'; name a regular file with -o",
                      output->format->name, output->path);
            return false;
        }
    }
    return true;
}

/* The number goes before the extension, so that the name still tells the format. */
static size_t stem_size(const char *path)
{
    const struct format *format = format_for_path(path);
    size_t size = strlen(path) - (path_is_gzip(path) ? strlen(".gz") : 0);
    const char *slash = strrchr(path, '/');
    const char *dot = memrchr(path, '.', size);

    if (format)
        return size - strlen(format->extension);
    return dot && dot > (slash ? slash + 1 : path) ? (size_t)(dot - path) : size;
}

struct search {
    struct dump_names *names;
    const struct options *options;
};

static bool is_taken(struct dump_names *names, size_t index, const struct destination *output)
{
    char *path = names->paths[index];
    size_t stem = stem_size(output->path);
    struct stat status;

    names->destinations[index] = *output;
    if (is_stream(output))
        return false;
    /* A path that was cut is too long to open as well. */
    if (snprintf(path, sizeof names->paths[index], "%.*s.%u%s", (int)stem, output->path,
                 names->number, output->path + stem) >= (int)sizeof names->paths[index])
        memset(path, 'x', sizeof names->paths[index] - 1);
    names->destinations[index].path = path;
    return lstat(path, &status) == 0;
}

static int find_number(void *context)
{
    const struct search *search = context;

    for (bool taken = true; taken;) {
        taken = false;
        search->names->number++;
        for (size_t i = 0; i < search->options->output_count; i++)
            taken |= is_taken(search->names, i, &search->options->outputs[i]);
    }
    return 0;
}

void dump_names_next(struct dump_names *names, const struct options *options,
                     const struct identity *user)
{
    struct search search = {names, options};

    /* If we cannot act as the user, opening the files will fail too, and say so. */
    if (identity_act(user, find_number, &search))
        find_number(&search);
}
