#include "loader/output/spool.h"

#include "lib/base/disk.h"
#include "lib/base/units.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define IN_MEMORY (-1)
#define MAX_IN_MEMORY (16 * MIB)
#define MAX_BACKLOG GIB
#define WRITE_SIZE (16 * KIB) /* small, so that a slow reader is seen to make progress */
#define DEADLINE_TIMEOUT (2 * SECOND)
#define SIGNAL_TIMEOUT (600 * MILLISECOND)
#define POLL_MILLISECONDS 2

struct queued_batch {
    struct queued_batch *next;
    uint64_t spans;
    size_t size;
    off_t offset; /* in the scratch file */
    char data[];
};

static bool add(struct batches *batches, struct text data, uint64_t spans, off_t offset)
{
    size_t held = offset == IN_MEMORY ? data.size : 0;
    struct queued_batch *batch = malloc(sizeof *batch + held);

    if (!batch)
        return false;
    *batch = (struct queued_batch){.spans = spans, .size = data.size, .offset = offset};
    memcpy(batch->data, data.data, held);
    *(batches->first ? &batches->last->next : &batches->first) = batch;
    batches->last = batch;
    return true;
}

bool batches_hold(struct batches *batches, struct text data, uint64_t spans)
{
    return add(batches, data, spans, IN_MEMORY);
}

bool batches_spill(struct batches *batches, struct text data, uint64_t spans)
{
    if (!batches->scratch)
        batches->scratch = disk_open_scratch();
    off_t offset = batches->scratch < 0 ? -1 : lseek(batches->scratch, 0, SEEK_END);

    return offset >= 0 && disk_append(batches->scratch, data.data, data.size) == 0 &&
           add(batches, data, spans, offset);
}

static bool copy(const struct batches *batches, const struct queued_batch *batch,
                 struct output *request)
{
    if (batch->offset == IN_MEMORY) {
        output_write(request, batch->data, batch->size);
        return true;
    }
    char *data = malloc(batch->size);
    bool is_read =
        data && pread(batches->scratch, data, batch->size, batch->offset) == (ssize_t)batch->size;

    if (is_read)
        output_write(request, data, batch->size);
    free(data);
    /* Gives the disk space back, since the file only ever grows at its end. */
    fallocate(batches->scratch, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, batch->offset,
              (off_t)batch->size);
    return is_read;
}

struct taken batches_take(struct batches *batches, struct output *request)
{
    struct taken taken = {.is_whole = true};

    while (batches->first && (!taken.size || taken.size + batches->first->size <= OUTPUT_BATCH)) {
        struct queued_batch *batch = batches->first;

        taken.is_whole &= copy(batches, batch, request);
        taken.size += batch->size;
        taken.spans += batch->spans;
        batches->first = batch->next;
        free(batch);
    }
    return taken;
}

void batches_free(struct batches *batches)
{
    for (struct queued_batch *batch; (batch = batches->first); free(batch))
        batches->first = batch->next;
    if (batches->scratch > 0)
        close(batches->scratch);
}

struct spool {
    int fd;
    bool has_thread;
    pthread_t thread;
    _Atomic uint64_t added, written;
    atomic_int error;

    pthread_mutex_t lock; /* of all below */
    pthread_cond_t changed;
    struct batches batches;
    bool is_finished;
};

struct spool *spool_new(int fd)
{
    struct spool *spool = malloc(sizeof *spool);

    if (spool)
        *spool = (struct spool){.fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1),
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .changed = PTHREAD_COND_INITIALIZER};
    if (spool && spool->fd >= 0)
        return spool;
    free(spool);
    return NULL;
}

static void fail(struct spool *spool, int error)
{
    atomic_compare_exchange_strong(&spool->error, &(int){0}, error);
}

static void write_batch(struct spool *spool, const struct output *batch)
{
    for (size_t done = 0, size; done < batch->used && !spool->error; done += size) {
        size = MIN(batch->used - done, WRITE_SIZE);
        fail(spool, output_write_all(spool->fd, batch->data + done, size));
        spool->written += spool->error ? 0 : size;
    }
}

static void *run(void *context)
{
    struct spool *spool = context;
    struct output batch = {.fd = -1};

    pthread_mutex_lock(&spool->lock);
    while (!spool->error && !spool->is_finished) {
        if (!spool->batches.first) {
            pthread_cond_wait(&spool->changed, &spool->lock);
            continue;
        }
        batch.used = 0;
        fail(spool, batches_take(&spool->batches, &batch).is_whole ? batch.error : EIO);
        pthread_mutex_unlock(&spool->lock);
        write_batch(spool, &batch);
        pthread_mutex_lock(&spool->lock);
    }
    pthread_mutex_unlock(&spool->lock);
    free(batch.data);
    return NULL;
}

int spool_add(struct spool *spool, struct text data)
{
    uint64_t backlog = spool->added - spool->written + data.size;

    if (!spool->has_thread && !spool->error) {
        fail(spool, -thread_start(&spool->thread, run, spool));
        spool->has_thread = !spool->error;
    }
    if (spool->error || data.size == 0)
        return spool->error;
    pthread_mutex_lock(&spool->lock);
    bool fits = backlog <= MAX_IN_MEMORY
                    ? batches_hold(&spool->batches, data, 0)
                    : backlog <= MAX_BACKLOG && batches_spill(&spool->batches, data, 0);
    spool->added += fits ? data.size : 0;
    pthread_cond_signal(&spool->changed);
    pthread_mutex_unlock(&spool->lock);
    return fits ? 0 : ENOBUFS;
}

static bool is_busy(const struct spool *spool)
{
    return !spool->error && spool->written < spool->added;
}

static void await_reader(struct spool *spool, bool has_deadline)
{
    unsigned signals = signals_stop_count();
    uint64_t written = spool->written;
    uint64_t progress_at = clock_now();

    while (is_busy(spool)) {
        uint64_t timeout = signals_stop_wanted() ? SIGNAL_TIMEOUT
                           : has_deadline        ? DEADLINE_TIMEOUT
                                                 : UINT64_MAX;

        if (spool->written != written) {
            written = spool->written;
            progress_at = clock_now();
        }
        if (clock_now() - progress_at > timeout || signals_stop_count() > MAX(signals, 1))
            fail(spool, EINTR);
        poll(NULL, 0, POLL_MILLISECONDS);
    }
}

struct spooled spool_finish(struct spool *spool, bool has_deadline)
{
    await_reader(spool, has_deadline);

    struct spooled result = {spool->written, spool->error};
    pthread_mutex_lock(&spool->lock);
    spool->is_finished = true;
    batches_free(&spool->batches);
    pthread_cond_signal(&spool->changed);
    pthread_mutex_unlock(&spool->lock);
    /* A thread that is blocked in a write cannot be stopped, so it keeps the spool. */
    if (result.error == EINTR) {
        pthread_detach(spool->thread);
        return result;
    }
    if (spool->has_thread)
        pthread_join(spool->thread, NULL);
    close(spool->fd);
    free(spool);
    return result;
}
