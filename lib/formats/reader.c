#include "lib/stream/source.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define INPUT_BUFFER (128 * 1024)
/* No text starts with this byte, which a capture does. */
#define CAPTURE_FIRST_BYTE 0x89

struct source {
    const struct reading *reading;
    gzFile file;
    uint64_t size; /* 0 for a pipe */
    struct builder *builder;
    bool told_of_damage;
};

void source_say(struct source *source, enum message_kind kind, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (source->reading->message)
        source->reading->message(source->reading->context, kind, text);
}

/* Damaged gzip data ends the input, so that what came before it is kept. */
static ssize_t explain_end(struct source *source)
{
    int saved = errno;
    int code;

    gzerror(source->file, &code);
    if (code == Z_ERRNO || code == Z_MEM_ERROR) {
        saved = code == Z_ERRNO ? saved : ENOMEM;
        source_say(source, MESSAGE_ERROR, "cannot read it: %s", strerror(saved));
        return -saved;
    }
    if (code != Z_OK && !source->told_of_damage) {
        source_say(source, MESSAGE_WARNING, "its gzip data is %s; using what comes before that",
                   code == Z_BUF_ERROR ? "cut short" : "damaged");
        source->told_of_damage = true;
    }
    return 0;
}

ssize_t source_read(struct source *source, void *buffer, size_t size)
{
    int done = gzread(source->file, buffer, size < INT_MAX ? (unsigned)size : INT_MAX);

    return done > 0 || size == 0 ? done : explain_end(source);
}

double source_share(const struct source *source)
{
    return source->size ? (double)gzoffset(source->file) / (double)source->size : -1;
}

bool source_progress(struct source *source, double share)
{
    if (source->builder && builder_stopped(source->builder))
        return false;
    return !source->reading->progress || source->reading->progress(source->reading->context, share);
}

struct builder *source_begin(struct source *source, uint64_t start)
{
    const struct reading *reading = source->reading;

    if (reading->begin && !reading->begin(reading->context))
        return NULL;
    source->builder = builder_new(reading->filter, reading->sinks, reading->sink_count, start);
    if (!source->builder)
        source_say(source, MESSAGE_ERROR, "out of memory");
    else
        builder_limit(source->builder, reading->reason_to_stop, reading->context);
    return source->builder;
}

static int read_by_format(struct source *source)
{
    unsigned char first;
    ssize_t size = source_read(source, &first, 1);

    if (size == 0)
        source_say(source, MESSAGE_ERROR, "it is empty; give a .tbpf capture or Chrome JSON");
    if (size <= 0)
        return size ? (int)size : -EINVAL;
    gzungetc(first, source->file);
    return first == CAPTURE_FIRST_BYTE ? capture_read(source) : chrome_read(source);
}

int read_trace(int fd, const struct reading *reading)
{
    struct source source = {.reading = reading};
    struct stat status;
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    source.file = copy < 0 ? NULL : gzdopen(copy, "rb");
    if (!source.file) {
        int error = errno;
        source_say(&source, MESSAGE_ERROR, "cannot read it: %s", strerror(error));
        if (copy >= 0)
            close(copy);
        return -error;
    }
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        source.size = (uint64_t)status.st_size;
    gzbuffer(source.file, INPUT_BUFFER);
    int error = read_by_format(&source);
    if (error == -ECANCELED && source.builder && builder_stopped(source.builder)) {
        error = builder_finish(source.builder, 0, NULL);
        if (error)
            source_say(&source, MESSAGE_ERROR, "out of memory");
    }
    builder_free(source.builder);
    gzclose(source.file);
    return error;
}
