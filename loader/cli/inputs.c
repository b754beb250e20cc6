#include "lib/base/units.h"
#include "loader/cli/commands.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool parse_offset(const char *string, int64_t *offset)
{
    const char *digits = string + (*string == '+' || *string == '-');
    uint64_t size = 0;

    if (strcmp(digits, "0") != 0 && !parse_time(digits, &size))
        return false;
    *offset = *string == '-' ? -(int64_t)size : (int64_t)size;
    return true;
}

/* The last offset for a trace counts, so that a suggested one can just be added. */
static bool apply_offset(struct inputs *inputs, const char *spec)
{
    const char *equals = strrchr(spec, '=');
    int64_t offset;

    if (!equals || !parse_offset(equals + 1, &offset))
        return log_failure(
            "--offset: '%s' is not a trace and a time; write b.tbpf=+3ms or b.tbpf=-1.5s", spec);
    struct text name = {spec, (size_t)(equals - spec)};
    for (size_t i = 0; i < inputs->count; i++) {
        if (text_equal(name, text_of(inputs->traces[i].name))) {
            inputs->traces[i].offset = offset;
            return true;
        }
    }
    return log_failure("--offset: '%.*s' is not among the traces; spell it as you did there",
                       (int)name.size, name.data);
}

bool inputs_parse(struct inputs *inputs, const struct options *options)
{
    if (options->traces.count > MAX_MERGED)
        return log_failure(
            "too many traces; merge at most %d into a .tbpf capture, and then merge those",
            MAX_MERGED);
    if (options->offsets.count && options->traces.count == 1)
        return log_failure("--offset moves one trace against others; name two or more, or drop it");
    for (size_t i = 0; i < options->traces.count; i++)
        inputs->traces[inputs->count++] =
            (struct saved_trace){.fd = -1, .name = options->traces.words[i]};
    for (size_t i = 0; i < options->offsets.count; i++) {
        if (!apply_offset(inputs, options->offsets.words[i]))
            return false;
    }
    return true;
}

const char *trace_title(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

int trace_open_path(const char *path)
{
    int fd =
        strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    if (fd < 0) {
        log_error("cannot read %s: %s; %s", trace_title(path), strerror(errno),
                  errno == EACCES ? "ask its owner for access, or for a copy"
                                  : "give the path of a .tbpf capture or of Chrome JSON");
    } else if (isatty(fd)) {
        log_error("%s is a terminal; pipe a trace in, or name a file", trace_title(path));
        close_fd(&fd);
    }
    return fd;
}

bool inputs_open(struct inputs *inputs)
{
    struct stat files[MAX_MERGED];

    for (size_t i = 0; i < inputs->count; i++) {
        struct saved_trace *trace = &inputs->traces[i];

        trace->fd = trace_open_path(trace->name);
        if (trace->fd < 0 || fstat(trace->fd, &files[i]))
            return false;
        /* In a merge, "-" keeps its name, which --offset needs. */
        if (inputs->count == 1)
            trace->name = trace_title(trace->name);
        for (size_t before = 0; before < i; before++) {
            if (is_same_inode(&files[before], &files[i]))
                return log_failure("%s and %s are the same file; name each trace once",
                                   inputs->traces[before].name, trace->name);
        }
    }
    return true;
}

void inputs_list(const struct inputs *inputs)
{
    for (size_t i = 0; inputs->count > 1 && i < inputs->count; i++) {
        const struct saved_trace *trace = &inputs->traces[i];

        log_info("%s: %s%s, from %s, PIDs + %s", trace->name, *trace->host ? "host " : "no host",
                 trace->host, format_time(trace->start).text, format_count(i * MERGE_ID_STEP).text);
    }
}

void inputs_close(struct inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++)
        close_fd(&inputs->traces[i].fd);
}
