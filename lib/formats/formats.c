#include "lib/formats/formats.h"

#include "lib/formats/capture/capture.h"
#include "lib/formats/chrome/import.h"

#include <errno.h>
#include <strings.h>
#include <unistd.h>

#define CAPTURE_FIRST_BYTE 0x89 /* no text starts with it */

const struct format *const formats[] = {&chrome_format,
                                        &perfetto_format,
                                        &capture_format,
                                        &summary_format,
                                        &csv_format,
                                        &spans_format,
                                        &stats_format,
                                        &html_format,
                                        &folded_format,
                                        &snpe_format,
                                        &markdown_format,
                                        &timers_format,
                                        &calltree_format,
                                        &perfmarker_format,
                                        &otlp_format,
                                        &prometheus_format,
                                        NULL};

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

static int open_source(struct trace_file *file, int fd, const struct observer *observer,
                       struct source **source)
{
    unsigned char first = 0;
    int error = file_open(file, fd, observer);
    ssize_t size = error ? error : file_peek(file, &first);

    if (size == 0)
        observer_error(observer, "it is empty; give a .tbpf capture or Chrome JSON");
    if (size <= 0)
        return size ? (int)size : -EINVAL;
    return first == CAPTURE_FIRST_BYTE ? capture_open(file, source) : chrome_open(file, source);
}

static int run(struct source *source, const struct reading *reading)
{
    if (reading->begin && !reading->begin(reading->observer.context))
        return -ECANCELED;
    return pipeline_read(&reading->setup, source, &reading->observer);
}

bool trace_is_capture(int fd)
{
    unsigned char first;

    return pread(fd, &first, 1, 0) == 1 && first == CAPTURE_FIRST_BYTE &&
           lseek(fd, 0, SEEK_CUR) == 0;
}

int read_trace(int fd, const struct reading *reading)
{
    struct trace_file file;
    struct source *source = NULL;
    int error = open_source(&file, fd, &reading->observer, &source);

    error = error ?: run(source, reading);
    source_free(source);
    file_close(&file);
    return error;
}

/* One of several files. Its observer passes all on to that of the merge. */
struct merged_file {
    struct trace_file file;
    struct observer observer;
    const struct observer *outer;
    const char *name;
    double share;
    const struct merged_file *all;
    size_t count;
};

static void on_message(void *context, enum message_kind kind, const char *text)
{
    const struct merged_file *file = context;

    observer_say(file->outer, kind, string_format("%.500s: %s", file->name, text).text);
}

static bool on_progress(void *context, double share)
{
    struct merged_file *file = context;
    double sum = 0;

    file->share = share;
    for (size_t i = 0; i < file->count && sum >= 0; i++)
        sum = file->all[i].share < 0 ? -1 : sum + file->all[i].share;
    return observer_progress(file->outer, sum < 0 ? -1 : sum / (double)file->count);
}

int merge_traces(struct saved_trace *traces, size_t count, const struct reading *reading)
{
    struct merged_file files[MAX_MERGED] = {0};
    struct source *sources[MAX_MERGED] = {0};
    struct source *merged = NULL;
    int error = 0;

    for (size_t i = 0; i < count && !error; i++) {
        files[i] = (struct merged_file){.observer = {on_message, on_progress, &files[i]},
                                        .outer = &reading->observer,
                                        .name = traces[i].name,
                                        .all = files,
                                        .count = count};
        error = open_source(&files[i].file, traces[i].fd, &files[i].observer, &sources[i]);
    }
    error = error ?: hosts_open(traces, sources, count, &reading->observer, &merged);
    error = error ?: run(merged, reading);
    source_free(merged);
    for (size_t i = 0; i < count; i++) {
        source_free(sources[i]);
        file_close(&files[i].file);
    }
    return error;
}
