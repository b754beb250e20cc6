#include "loader/sources/fast/pool.h"

#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define ANONYMOUS_NAME "/dev/zero (deleted)"
#define MAILBOX_AT ((off_t)TRACEBPF_MAILBOX_ * TRACEBPF_BLOCK_SIZE_)

static _Atomic uintptr_t mapped[MAX_POOLS];

/* A privileged process can truncate even anonymous memory. The zeroes then read as damage. */
static void on_bus_error(int number, siginfo_t *info, UNUSED void *unused)
{
    for (size_t i = 0; i < MAX_POOLS; i++) {
        uintptr_t pool = mapped[i];

        if (pool && (uintptr_t)info->si_addr - pool < TRACEBPF_POOL_SIZE_ &&
            mmap((void *)pool, TRACEBPF_POOL_SIZE_, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
            return;
    }
    signal(number, SIG_DFL);
    raise(number);
}

static bool replace_mapped(uintptr_t old, uintptr_t wanted)
{
    for (size_t i = 0; i < MAX_POOLS; i++) {
        if (atomic_compare_exchange_strong(&mapped[i], &(uintptr_t){old}, wanted))
            return true;
    }
    return false;
}

static bool guard(const void *pool)
{
    sigset_t bus;

    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              NULL);
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &bus, NULL);
    return replace_mapped(0, (uintptr_t)pool);
}

/* We will write to it as root, so it must not be a file, even one with that name. */
static bool is_anonymous(int handle)
{
    int own = memfd_create("", MFD_CLOEXEC);
    struct stat ours, theirs;
    bool is = strcmp(link_target(fd_path(handle).text).text, ANONYMOUS_NAME) == 0 &&
              fstat(own, &ours) == 0 && fstat(handle, &theirs) == 0 &&
              theirs.st_dev == ours.st_dev && theirs.st_size == TRACEBPF_POOL_SIZE_;

    close_fd(&own);
    return is;
}

/*
 * Opens the pool's memory by the mapping of its mailbox, which a forked child lacks, so that a
 * child cannot pass off its parent's pool as its own. Returns a descriptor or a negative errno.
 */
static int open_memory(pid_t task, uint64_t process_state, struct tracebpf_mailbox_ *mailbox)
{
    uint64_t start = process_state + TRACEBPF_STATE_SIZE_ + MAILBOX_AT;

    int handle = open(string_format("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, task, start,
                                    start + TRACEBPF_BLOCK_SIZE_)
                          .text,
                      O_PATH | O_CLOEXEC);
    if (handle < 0)
        return -errno;
    int error = is_anonymous(handle) ? 0 : -EINVAL;
    int fd = error ? -1 : open(fd_path(handle).text, O_RDWR | O_CLOEXEC);
    if (!error && fd < 0)
        error = -errno;
    close(handle);
    if (!error && (pread(fd, mailbox, sizeof *mailbox, MAILBOX_AT) != sizeof *mailbox ||
                   mailbox->magic != TRACEBPF_POOL_MAGIC_))
        error = -EINVAL;
    if (error)
        close_fd(&fd);
    return error ?: fd;
}

static bool is_chosen(pid_t task, uint64_t process_state)
{
    struct tracebpf_mailbox_ mailbox = {0};
    int fd = open_memory(task, process_state, &mailbox);
    bool chosen = fd >= 0 && mailbox.decided && mailbox.chosen == process_state;

    close_fd(&fd);
    return chosen;
}

struct pool_search {
    pid_t task;
    unsigned count;
    bool seeks_chosen;
    uint64_t chosen;
};

static void count_pool(void *context, char *line)
{
    struct pool_search *search = context;
    char *dash;
    uint64_t start = strtoull(line, &dash, 16);

    if (strtoull(dash + 1, NULL, 16) - start != MAILBOX_AT || !strstr(line, ANONYMOUS_NAME))
        return;
    search->count++;
    if (search->seeks_chosen && is_chosen(search->task, start - TRACEBPF_STATE_SIZE_))
        search->chosen = start - TRACEBPF_STATE_SIZE_;
}

/* Counts the pools. With `chosen`, also finds any process state that a tracer has chosen. */
static unsigned survey(pid_t task, uint64_t *chosen)
{
    struct pool_search search = {.task = task, .seeks_chosen = chosen != NULL};

    each_map_line(task, count_pool, &search);
    if (chosen && search.chosen)
        *chosen = search.chosen;
    return search.count;
}

unsigned pool_count(pid_t task)
{
    return survey(task, NULL);
}

/* The candidate is opened first, so that after an exec the answer reaches no one. */
static int pool_choose_state(pid_t task, uint64_t candidate, uint64_t vdso_clock)
{
    const size_t before_flag = offsetof(struct tracebpf_mailbox_, decided);
    struct tracebpf_mailbox_ mailbox = {0};
    int fd = open_memory(task, candidate, &mailbox);
    uint64_t chosen = candidate;
    int error = fd < 0 ? fd : 0;

    if (!error && !mailbox.decided && !survey(task, &chosen))
        error = -ESRCH;
    if (!error && !mailbox.decided) {
        mailbox = (struct tracebpf_mailbox_){TRACEBPF_POOL_MAGIC_, vdso_clock, chosen, 1};
        if (pwrite(fd, &mailbox, before_flag, MAILBOX_AT) != (ssize_t)before_flag ||
            pwrite(fd, &mailbox.decided, 1, MAILBOX_AT + (off_t)before_flag) != 1)
            error = -EIO;
    }
    close_fd(&fd);
    return error;
}

/* Returns 0 or a negative errno; -EWOULDBLOCK means that another tracer has the pool. */
static int pool_open(struct tracebpf_pool_ **pool, pid_t task, uint64_t process_state)
{
    int fd = open_memory(task, process_state, &(struct tracebpf_mailbox_){0});

    if (fd < 0)
        return fd;
    /* The mapping keeps the lock, and the kernel drops both however we end. */
    void *memory = flock(fd, LOCK_EX | LOCK_NB)
                       ? MAP_FAILED
                       : mmap(NULL, TRACEBPF_POOL_SIZE_, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    int error = memory == MAP_FAILED ? -errno : 0;
    close(fd);
    if (!error && !guard(memory)) {
        munmap(memory, TRACEBPF_POOL_SIZE_);
        error = -EMFILE;
    }
    if (!error)
        *pool = memory;
    return error;
}

void pool_revoke_stale(pid_t task)
{
    struct tracebpf_pool_ *pool = NULL;
    uint64_t process_state = 0;

    survey(task, &process_state);
    if (process_state && pool_open(&pool, task, process_state) == 0 && pool)
        pool_close(pool);
}

void pool_revoke(struct tracebpf_pool_ *pool)
{
    uint64_t generation =
        (pool->generation >> TRACEBPF_GENERATION_SHIFT_) % TRACEBPF_LAST_GENERATION_ + 1;

    memset(pool->readable, 0, sizeof pool->readable);
    memset(pool->threads, 0, sizeof pool->threads);
    memset(pool->grants, 0, sizeof pool->grants);
    /* Whoever sees the new generation must see no old approval. */
    __atomic_store_n(&pool->generation, generation << TRACEBPF_GENERATION_SHIFT_, __ATOMIC_RELEASE);
}

void pool_clear(struct tracebpf_pool_ *pool)
{
    pool_revoke(pool);
    madvise((char *)pool + TRACEBPF_BLOCK_SIZE_, MAILBOX_AT - TRACEBPF_BLOCK_SIZE_, MADV_REMOVE);
}

void pool_close(struct tracebpf_pool_ *pool)
{
    pool_clear(pool);
    replace_mapped((uintptr_t)pool, 0);
    munmap(pool, TRACEBPF_POOL_SIZE_);
}

static bool run_job(struct pool_job *job, pid_t task)
{
    const struct approval_record *request = &job->request;

    job->error = request->process_state
                     ? pool_open(&job->pool, task, request->process_state)
                     : pool_choose_state(task, request->candidate, job->vdso_clock);
    return job->error != -ENOENT && job->error != -ESRCH;
}

static void *serve(void *argument)
{
    int socket = (int)(intptr_t)argument;
    struct pool_job job;

    while (recv(socket, &job, sizeof job, 0) == sizeof job) {
        /* Either the main thread or the one that asked may have exited. */
        if (!run_job(&job, (pid_t)job.request.pid) && job.request.tid != job.request.pid)
            run_job(&job, (pid_t)job.request.tid);
        if (send(socket, &job, sizeof job, MSG_NOSIGNAL) < 0 && job.pool)
            pool_close(job.pool);
    }
    close(socket);
    return NULL;
}

int pool_opener_start(void)
{
    pthread_t thread;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return -errno;
    int error = thread_start(&thread, serve, (void *)(intptr_t)ends[1]);
    if (error) {
        close(ends[0]);
        close(ends[1]);
        return error;
    }
    pthread_detach(thread);
    return ends[0];
}

bool pool_opener_send(int opener, const struct pool_job *job)
{
    return send(opener, job, sizeof *job, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof *job;
}

bool pool_opener_receive(int opener, struct pool_job *job)
{
    return recv(opener, job, sizeof *job, MSG_DONTWAIT) == sizeof *job;
}
