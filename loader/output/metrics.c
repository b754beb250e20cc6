#include "loader/output/metrics.h"

#include "lib/base/disk.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/output/outputs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define EXTENSION ".prom"
#define LEAST_RESERVE (64 * KIB)

struct metrics {
    const char *path;
    struct identity user;
    struct sink sink;
    struct output rendered;
    uint64_t started;
    int memory_status; /* /proc/self/statm */

    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock; /* for the next three */
    pthread_cond_t changed;
    struct text waiting; /* the newest update, unless the thread has taken it */
    bool is_closing;

    /* The rest is the thread's own. */
    struct created file;
    struct string temporary; /* its name does not end in .prom, so that no collector reads it */
    struct text content;
    int reserve; /* a file with no name, whose space is given up once the disk is full */
    uint64_t reserved;
    int error;
    bool was_written;
};

static int create(void *context)
{
    struct metrics *metrics = context;

    return create_file(&metrics->file, metrics->path);
}

static int open_temporary(const struct metrics *metrics)
{
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    int fd = openat(metrics->file.folder, metrics->temporary.text, flags, 0600);

    /* A tracer that was killed has left it. */
    if (fd < 0 && errno == EEXIST && !unlinkat(metrics->file.folder, metrics->temporary.text, 0))
        fd = openat(metrics->file.folder, metrics->temporary.text, flags, 0600);
    return fd < 0 ? -errno : fd;
}

static int check_folder(void *context)
{
    struct metrics *metrics = context;

    metrics->reserve = open_temporary(metrics);
    unlinkat(metrics->file.folder, metrics->temporary.text, 0);
    return metrics->reserve < 0 ? metrics->reserve : 0;
}

static bool open_file(struct metrics *metrics)
{
    int error = identity_act(&metrics->user, create, metrics);

    metrics->temporary = string_format(".%.240s.new", metrics->file.name);
    if (!error && metrics->file.holds_capture)
        return log_failure("cannot write %s: it holds a capture; choose another file with -o",
                           metrics->path);
    if (!error && !create_lock(&metrics->file))
        return log_failure(
            "cannot write %s: another tracebpf is writing it; choose another file with -o",
            metrics->path);
    error = error ?: identity_act(&metrics->user, check_folder, metrics);
    if (error)
        outputs_explain_error(metrics->path, error, &metrics->user);
    return !error;
}

static int replace(struct metrics *metrics)
{
    struct created *file = &metrics->file;
    int fd = open_temporary(metrics);

    if (fd < 0)
        return fd;
    /* With its space allocated, ext4 need not start to write it out at the rename. */
    fallocate(fd, 0, 0, (off_t)metrics->content.size);
    fchmod(fd, PUBLIC_MODE);
    flock(fd, LOCK_EX | LOCK_NB);

    int error = -output_write_all(fd, metrics->content.data, metrics->content.size);
    if (!error && renameat(file->folder, metrics->temporary.text, file->folder, file->name))
        error = -errno;
    if (error)
        unlinkat(file->folder, metrics->temporary.text, 0);
    close(error ? fd : file->fd);
    file->fd = error ? file->fd : fd;
    return error;
}

/* Its folder has been deleted, and there may be a new one by now. */
static int reopen(struct metrics *metrics)
{
    struct created fresh;
    int error = create_file(&fresh, metrics->path);

    if (!error && !create_lock(&fresh))
        error = -EBUSY;
    create_close(error ? &fresh : &metrics->file, false);
    metrics->file = error ? metrics->file : fresh;
    return error;
}

/* The metrics must still say so when something else has filled the disk. */
static int write_content(void *context)
{
    struct metrics *metrics = context;
    uint64_t wanted = LEAST_RESERVE + 2 * metrics->content.size;
    int error = replace(metrics);

    if (error == -ENOENT)
        error = reopen(metrics) ?: replace(metrics);
    if ((error == -ENOSPC || error == -EDQUOT) && metrics->reserved &&
        !ftruncate(metrics->reserve, 0)) {
        metrics->reserved = 0;
        return replace(metrics);
    }
    if (!error && metrics->reserved < wanted / 2 + metrics->content.size &&
        disk_of(metrics->reserve).free > 2 * wanted &&
        !fallocate(metrics->reserve, 0, 0, (off_t)wanted))
        metrics->reserved = wanted;
    return error;
}

static void *write_updates(void *context)
{
    struct metrics *metrics = context;

    for (;;) {
        pthread_mutex_lock(&metrics->lock);
        while (!metrics->waiting.data && !metrics->is_closing)
            pthread_cond_wait(&metrics->changed, &metrics->lock);
        metrics->content = metrics->waiting;
        metrics->waiting = text_of(NULL);
        pthread_mutex_unlock(&metrics->lock);
        if (!metrics->content.data)
            return NULL;

        int error = identity_act(&metrics->user, write_content, metrics);
        if (error && error != metrics->error)
            log_warn("cannot update %s: %s; recording goes on, and tries again at each interval",
                     metrics->path, strerror(-error));
        else if (!error && metrics->error)
            log_info("%s is up to date again.", metrics->path);
        metrics->error = error;
        metrics->was_written |= !error;
        free((char *)metrics->content.data);
    }
}

struct metrics *metrics_open(const char *path)
{
    struct metrics *metrics = malloc(sizeof *metrics);

    if (!metrics) {
        log_error("out of memory");
        return NULL;
    }
    *metrics = (struct metrics){path, .file = {.fd = -1, .folder = -1}, .reserve = -1,
                                .memory_status = open("/proc/self/statm", O_RDONLY | O_CLOEXEC)};
    output_init(&metrics->rendered, -1, false);
    metrics->sink = prometheus_live_sink(&metrics->rendered);

    bool is_ready = identity_of_invoker(&metrics->user);
    if (is_ready && format_for_path(path) == &prometheus_format)
        identity_keep_root_for(&metrics->user, path);
    if (is_ready && open_file(metrics) && (metrics->sink.state || log_failure("out of memory")))
        return metrics;
    metrics_close(metrics);
    return NULL;
}

struct sink metrics_sink(const struct metrics *metrics)
{
    return metrics->sink;
}

/* Its fields, in pages, are the size, the resident part, and the shared part of that. */
static uint64_t private_memory(const struct metrics *metrics)
{
    char status[128] = "", *at = status;

    if (pread(metrics->memory_status, status, sizeof status - 1, 0) < 0)
        return 0;
    strtoull(at, &at, 10);

    uint64_t resident = strtoull(at, &at, 10);
    return (resident - strtoull(at, &at, 10)) * (uint64_t)sysconf(_SC_PAGESIZE);
}

void metrics_update(struct metrics *metrics, const struct pipeline *pipeline, uint64_t now,
                    struct tracer_metrics tracer)
{
    struct output *rendered = &metrics->rendered;
    const char *name = basename(metrics->path);
    bool has_extension = format_for_path(name) == &prometheus_format;

    tracer.name = (struct text){name, strlen(name) - (has_extension ? strlen(EXTENSION) : 0)};
    tracer.started = metrics->started = metrics->started ?: clock_read(CLOCK_REALTIME);
    tracer.cpu_time = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    tracer.memory = private_memory(metrics);
    rendered->used = 0;
    rendered->error = 0;
    prometheus_write(metrics->sink.state, pipeline, now, &tracer);

    char *copy = rendered->error ? NULL : malloc(rendered->used + 1);
    if (!copy)
        return;
    pthread_mutex_lock(&metrics->lock);
    free((char *)metrics->waiting.data);
    metrics->waiting = text_copy(&copy, (struct text){rendered->data, rendered->used});
    pthread_mutex_unlock(&metrics->lock);
    pthread_cond_signal(&metrics->changed);
    metrics->has_thread =
        metrics->has_thread || thread_start(&metrics->thread, write_updates, metrics) == 0;
}

bool metrics_close(struct metrics *metrics)
{
    if (!metrics)
        return true;
    pthread_mutex_lock(&metrics->lock);
    metrics->is_closing = true;
    pthread_mutex_unlock(&metrics->lock);
    pthread_cond_signal(&metrics->changed);
    if (metrics->has_thread)
        pthread_join(metrics->thread, NULL);
    else
        write_updates(metrics);

    bool is_written = metrics->was_written && !metrics->error;
    if (is_written)
        log_info("Wrote %s.", metrics->path);
    create_close(&metrics->file, !metrics->was_written);
    close_fd(&metrics->reserve);
    close_fd(&metrics->memory_status);
    writer_free(metrics->sink.state);
    free(metrics->rendered.data);
    identity_free(&metrics->user);
    free(metrics);
    return is_written;
}
