#include "loader/output/spool.h"

#include "lib/base/units.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"
#include "loader/output/batches.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define MAX_IN_MEMORY (16 * MIB)
#define MAX_BACKLOG GIB
#define WRITE_SIZE (16 * KIB) /* small, so that a slow reader is seen to make progress */
#define DEADLINE_TIMEOUT (2 * SECOND)
#define SIGNAL_TIMEOUT (600 * MILLISECOND)
#define POLL_MILLISECONDS 2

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
