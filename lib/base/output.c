#include "lib/base/output.h"

#include "lib/base/digits.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/poll.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zlib.h>

#define ALLOCATION (UINT64_C(128) << 20)
#define BEHIND_FROM (UINT64_C(1) << 20)
#define BEHIND_LAG (32 * OUTPUT_BATCH) /* two buffers of shorthand, spelt out */
#define GZIP_WINDOW (15 + 16)

/* A caller that must not wait for ever on a stuck pipe sends itself signals until this gives up. */
#define MAX_INTERRUPTIONS 6

static void fail(struct output *output, int error)
{
    if (!output->error)
        output->error = error;
}

void output_init(struct output *output, int fd, bool gzip)
{
    struct winsize window = {0};

    ioctl(fd, TIOCGWINSZ, &window);
    *output = (struct output){.fd = fd, .columns = window.ws_col};
    if (!gzip)
        return;
    output->gzip = calloc(1, sizeof *output->gzip);
    if (!output->gzip || deflateInit2(output->gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, 8,
                                      Z_DEFAULT_STRATEGY) != Z_OK)
        fail(output, ENOMEM);
}

NOINLINE bool output_grow(struct output *output, size_t size)
{
    size_t capacity = 2 * (output->used + size) + 4096;
    char *data = realloc(output->data, capacity);

    if (!data) {
        fail(output, ENOMEM);
        return false;
    }
    output->data = data;
    output->capacity = capacity;
    return true;
}

int output_write_all(int fd, const char *data, size_t size)
{
    int interruptions = 0;

    while (size) {
        ssize_t done = write(fd, data, size);

        if (done < 0 && errno == EAGAIN)
            done = poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1) < 0 ? -1 : 0;
        if (done < 0 && (errno != EINTR || ++interruptions == MAX_INTERRUPTIONS))
            return errno;
        if (done > 0) {
            interruptions = 0;
            data += done;
            size -= (size_t)done;
        }
    }
    return 0;
}

int output_restore(int fd, uint64_t size, const char *trailer)
{
    if (ftruncate(fd, (off_t)size) || lseek(fd, (off_t)size, SEEK_SET) < 0)
        return -errno;
    return size ? -output_write_all(fd, trailer, strlen(trailer)) : 0;
}

static void write_stream(struct output *output, const char *data, size_t size)
{
    if (output->deliver)
        output->deliver(output->recipient, data, size);
    else
        fail(output, output_write_all(output->fd, data, size));
    if (!output->error)
        output->written += size;
}

static void write_gzip(struct output *output, int mode)
{
    z_stream *stream = output->gzip;
    char packed[32768];

    stream->next_in = (Bytef *)output->data;
    stream->avail_in = (uInt)output->used;
    do {
        stream->next_out = (Bytef *)packed;
        stream->avail_out = sizeof packed;
        deflate(stream, mode);
        write_stream(output, packed, sizeof packed - stream->avail_out);
    } while (stream->avail_out == 0 && !output->error);
}

/*
 * On ext4, a write that needs new blocks waits for the kernel's writeback of the same file, which
 * on a busy machine takes longer than the ring lasts. Failing here costs only that protection.
 */
static void allocate_ahead(struct output *output)
{
    struct statvfs disk;

    if (output->written < ALLOCATION || output->written + output->used < output->allocated)
        return;
    output->allocated = output->written + ALLOCATION;
    /* Never near the reserve of free space. */
    if (!fstatvfs(output->fd, &disk) && disk.f_bavail * disk.f_frsize > 16 * ALLOCATION)
        fallocate(output->fd, FALLOC_FL_KEEP_SIZE, (off_t)output->written, (off_t)ALLOCATION);
}

/* The next flush overwrites this one's trailer. */
static void write_with_trailer(struct output *output)
{
    size_t size = output->used;

    output_string(output, output->trailer);
    allocate_ahead(output);
    if (lseek(output->fd, (off_t)output->written, SEEK_SET) < 0)
        fail(output, errno);
    if (!output->error)
        fail(output, output_write_all(output->fd, output->data, output->used));
    if (output->error) {
        output_restore(output->fd, output->written, output->trailer);
        return;
    }
    output->written += size;
    if (output->whole_to)
        *output->whole_to = output->written;
}

static bool keeps_trailer(const struct output *output)
{
    return output->trailer && output->rewritable && !output->gzip;
}

/* The kernel takes as long over a buffer of JSON as we do, so a thread writes while we go on. */
struct write_behind {
    /* These are the thread's from `filled` until `emptied`. */
    struct output file;
    char *data;
    size_t used, capacity;

    pthread_t thread;
    sem_t filled, emptied;
};

static void await_post(sem_t *semaphore)
{
    while (sem_wait(semaphore))
        continue;
}

static void *write_behind(void *context)
{
    struct write_behind *behind = context;

    for (await_post(&behind->filled); behind->used; await_post(&behind->filled)) {
        behind->file.expand(behind->file.expander, &behind->file, behind->data, behind->used);
        output_flush(&behind->file);
        sem_post(&behind->emptied);
    }
    return NULL;
}

/* If it fails, the output is written as before. */
static void start_writing_behind(struct output *output)
{
    struct write_behind *behind = calloc(1, sizeof *behind);

    output->may_write_behind = false;
    if (!behind)
        return;
    behind->file = *output;
    behind->file.data = NULL;
    behind->file.used = behind->file.capacity = 0;

    sem_init(&behind->filled, 0, 0);
    sem_init(&behind->emptied, 0, 1);
    if (pthread_create(&behind->thread, NULL, write_behind, behind))
        free(behind);
    else
        output->behind = behind;
    output->deferred += output->behind ? BEHIND_LAG : 0;
}

/* Waits for the last write, and swaps buffers. With nothing to write, the thread ends. */
static void hand_over(struct output *output)
{
    struct write_behind *behind = output->behind;

    await_post(&behind->emptied);
    fail(output, behind->file.error);

    char *spare = behind->data;
    size_t capacity = behind->capacity, used = output->error ? 0 : output->used;
    behind->data = output->data;
    behind->capacity = output->capacity;
    behind->used = used;
    output->data = spare;
    output->capacity = capacity;
    output->written = behind->file.written;
    output->allocated = behind->file.allocated;
    sem_post(&behind->filled);
    if (used)
        return;
    pthread_join(behind->thread, NULL);
    free(behind->file.data);
    free(behind->data);
    free(behind);
    output->behind = NULL;
}

NOINLINE void output_flush(struct output *output)
{
    if (output->seal)
        output->seal(output->sealer);
    if (output->may_write_behind && output->written >= BEHIND_FROM && !output->gzip &&
        output->expand)
        start_writing_behind(output);
    if (output->behind && output->used) {
        hand_over(output);
    } else if (output->used && !output->error) {
        if (output->gzip)
            write_gzip(output, Z_SYNC_FLUSH);
        else if (keeps_trailer(output))
            write_with_trailer(output);
        else
            write_stream(output, output->data, output->used);
    }
    output->used = 0;
}

int output_finish(struct output *output)
{
    if (output->seal)
        output->seal(output->sealer);
    if (output->trailer && !keeps_trailer(output))
        output_string(output, output->trailer);
    if (output->gzip && !output->error)
        write_gzip(output, Z_FINISH);
    else
        output_flush(output);
    if (output->behind)
        hand_over(output);
    if (keeps_trailer(output) && output->written)
        output->written += strlen(output->trailer);
    /* Gives back what was allocated past the end. */
    if (output->allocated && !output->error && ftruncate(output->fd, (off_t)output->written))
        fail(output, errno);
    if (output->gzip)
        deflateEnd(output->gzip);
    free(output->gzip);
    free(output->data);
    *output = (struct output){.fd = output->fd, .error = output->error, .written = output->written};
    return -output->error;
}

void output_number(struct output *output, uint64_t number)
{
    char *cursor = output_reserve(output, MAX_DIGITS_SIZE);

    if (cursor)
        output->used = (size_t)(digits_put(cursor, number) - output->data);
}

void output_thousandths(struct output *output, uint64_t number)
{
    char *cursor = output_reserve(output, MAX_DIGITS_SIZE);

    if (cursor)
        output->used = (size_t)(digits_put_thousandths(cursor, number) - output->data);
}

void output_printf(struct output *output, const char *format, ...)
{
    va_list arguments;
    char *line;

    va_start(arguments, format);
    int size = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (size < 0) {
        fail(output, ENOMEM);
        return;
    }
    output_write(output, line, (size_t)size);
    free(line);
}
