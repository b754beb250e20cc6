/*
 * Usage: culprits MILLISECONDS FAULT...
 * Once a line arrives, serves requests in a span named after each fault, and holds a few of them up
 * for that long. With 0 it is the control: all the same threads run, but are done at once.
 */
#include "warm_up.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define REQUESTS 200
#define STRIKE_EVERY 100
#define OWN __attribute__((noinline)) static
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), _exit(1)))

struct fault {
    const char *name;
    void (*request)(void);
    const char *neighbour_name;
    void (*neighbour)(void); /* calls set_off() once a request would run into it */
    bool is_process;
    void (*prepare)(void);
};

static struct {
    sem_t ready;
    pthread_mutex_t lock;
    atomic_bool is_busy;
} * shared;

static long delay_us;
static bool is_struck;
static pthread_mutex_t cache_lock, index_lock, priority_lock, robust_lock, *used_lock;
static pthread_rwlock_t table_lock;
static pthread_cond_t refilled;
static int ends[2], faults_fd;
static char *page;

static inline long now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* A macro, so that the time is its user's. */
#define COMPUTE(microseconds)                                        \
    for (long end = now_us() + (microseconds); now_us() < end;)      \
        for (volatile int spin = 0; spin < 10000; spin = spin + 1) { \
        }                                                            \
    __asm__ volatile("")

static void set_off(void)
{
    sem_post(&shared->ready);
}

OWN void wait_for_backup(void)
{
    CHECK(!delay_us || usleep((useconds_t)delay_us) == 0);
}

OWN void rehash(void)
{
    COMPUTE(delay_us);
}

OWN void parse(void)
{
    COMPUTE(300);
}

OWN void write_log(void)
{
    int fd = open("log", O_WRONLY | O_CREAT | O_APPEND, 0600);

    for (long end = now_us() + delay_us; now_us() < end;)
        CHECK(write(fd, "entry\n", 6) == 6 && fdatasync(fd) == 0);
    close(fd);
}

OWN void look_up(void)
{
    CHECK(pthread_mutex_lock(used_lock) == 0);
    pthread_mutex_unlock(used_lock);
}

OWN void hold_through(void (*work)(void))
{
    pthread_mutex_lock(used_lock);
    set_off();
    work();
    CHECK(pthread_mutex_unlock(used_lock) == 0);
}

static void flush(void)
{
    TRACEBPF_SCOPE("flush");
    hold_through(write_log);
}

static void hold_asleep(void)
{
    hold_through(wait_for_backup);
}

static void hold_computing(void)
{
    hold_through(rehash);
}

static void *run_compactor(void *has_lock)
{
    prctl(PR_SET_NAME, "compactor");
    TRACEBPF_SCOPE("compact");
    pthread_mutex_lock(&index_lock);
    sem_post(has_lock);
    wait_for_backup();
    pthread_mutex_unlock(&index_lock);
    return NULL;
}

OWN void update_index(void)
{
    pthread_mutex_lock(&index_lock);
    CHECK(pthread_mutex_unlock(&index_lock) == 0);
}

static void hold_in_chain(void)
{
    pthread_t thread;
    sem_t has_lock;

    sem_init(&has_lock, 0, 0);
    pthread_create(&thread, NULL, run_compactor, &has_lock);
    sem_wait(&has_lock);
    hold_through(update_index);
    pthread_join(thread, NULL);
}

static void *run_bystander(void *unused)
{
    prctl(PR_SET_NAME, "bystander");
    look_up();
    return unused;
}

/* The bystander is first in the queue, so it is what wakes the request. */
static void hold_with_queue(void)
{
    pthread_t thread;

    pthread_mutex_lock(used_lock);
    pthread_create(&thread, NULL, run_bystander, NULL);
    while (__atomic_load_n((int *)used_lock, __ATOMIC_RELAXED) != 2)
        sched_yield();
    set_off();
    wait_for_backup();
    pthread_mutex_unlock(used_lock);
    pthread_join(thread, NULL);
}

OWN void try_look_up(void)
{
    long end = now_us() + delay_us * 3 / 4;

    if (!pthread_mutex_clocklock(used_lock, CLOCK_MONOTONIC,
                                 &(struct timespec){end / 1000000, end % 1000000 * 1000}))
        pthread_mutex_unlock(used_lock);
}

/* Its thread lives on, as nothing else would say who had that id. */
static void hold_past_timeout(void)
{
    hold_asleep();
    wait_for_backup();
}

static void make_lock(pthread_mutex_t *lock, int (*set)(pthread_mutexattr_t *, int), int value)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    CHECK(set(&attributes, value) == 0 && pthread_mutex_init(lock, &attributes) == 0);
    used_lock = lock;
}

static void use_heap_lock(void)
{
    make_lock(malloc(sizeof *used_lock), pthread_mutexattr_settype, PTHREAD_MUTEX_RECURSIVE);
}

static void use_priority_lock(void)
{
    make_lock(&priority_lock, pthread_mutexattr_setprotocol, PTHREAD_PRIO_INHERIT);
}

static void use_robust_lock(void)
{
    make_lock(&robust_lock, pthread_mutexattr_setrobust, PTHREAD_MUTEX_ROBUST);
}

static void use_shared_lock(void)
{
    make_lock(&shared->lock, pthread_mutexattr_setpshared, PTHREAD_PROCESS_SHARED);
}

OWN void read_table(void)
{
    pthread_rwlock_rdlock(&table_lock);
    CHECK(pthread_rwlock_unlock(&table_lock) == 0);
}

static void rewrite_table(void)
{
    pthread_rwlock_wrlock(&table_lock);
    set_off();
    wait_for_backup();
    pthread_rwlock_unlock(&table_lock);
}

OWN void lock_file(void)
{
    int fd = open("spool", O_RDWR | O_CREAT, 0600);

    CHECK(flock(fd, LOCK_EX) == 0 && close(fd) == 0);
}

static void hold_file(void)
{
    int fd = open("spool", O_RDWR | O_CREAT, 0600);

    CHECK(flock(fd, LOCK_EX) == 0);
    set_off();
    wait_for_backup();
    flock(fd, LOCK_UN);
}

OWN void fetch(void)
{
    CHECK((is_struck || write(ends[1], "", 1) == 1) && read(ends[0], &(char){0}, 1) == 1);
}

static void answer_late(void)
{
    set_off();
    wait_for_backup();
    CHECK(write(ends[1], "", 1) == 1);
}

static void use_pipe(void)
{
    CHECK(pipe(ends) == 0);
}

static void use_fifo(void)
{
    unlink("queue");
    CHECK(mkfifo("queue", 0600) == 0);
    ends[0] = ends[1] = open("queue", O_RDWR);
}

static void connect_to(void *address, socklen_t size)
{
    int family = ((struct sockaddr *)address)->sa_family;
    int server = socket(family, SOCK_STREAM, 0);

    ends[0] = socket(family, SOCK_STREAM, 0);
    CHECK(!bind(server, address, size) && !getsockname(server, address, &size) &&
          !listen(server, 1) && !connect(ends[0], address, size));
    ends[1] = accept(server, NULL, NULL);
}

static void use_unix_socket(void)
{
    unlink("db.sock");
    connect_to(&(struct sockaddr_un){AF_UNIX, "db.sock"}, sizeof(struct sockaddr_un));
}

static void use_tcp(void)
{
    connect_to(&(struct sockaddr_in){AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}},
               sizeof(struct sockaddr_in));
}

OWN void take_token(void)
{
    pthread_mutex_lock(used_lock);
    while (shared->is_busy)
        pthread_cond_wait(&refilled, used_lock);
    CHECK(pthread_mutex_unlock(used_lock) == 0);
}

static void refill_late(void)
{
    shared->is_busy = true;
    set_off();
    rehash();
    pthread_mutex_lock(used_lock);
    shared->is_busy = false;
    pthread_mutex_unlock(used_lock);
    pthread_cond_signal(&refilled);
}

static void back_off(void)
{
    if (is_struck)
        wait_for_backup();
}

static void grow(void)
{
    if (is_struck)
        rehash();
}

static void use_lazy_page(void)
{
    size_t size = (size_t)getpagesize();

    page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = 1;
    faults_fd = (int)syscall(SYS_userfaultfd, 0);
    CHECK(!ioctl(faults_fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) &&
          !ioctl(faults_fd, UFFDIO_REGISTER,
                 &(struct uffdio_register){{(uintptr_t)page, size},
                                           .mode = UFFDIO_REGISTER_MODE_MISSING}));
}

OWN void touch_page(void)
{
    (void)*(volatile char *)page;
}

static void page_in_late(void)
{
    size_t size = (size_t)getpagesize();

    madvise(page, size, MADV_DONTNEED);
    set_off();
    wait_for_backup();
    CHECK(!ioctl(faults_fd, UFFDIO_ZEROPAGE,
                 &(struct uffdio_zeropage){.range = {(uintptr_t)page, size}}));
}

static void use_one_cpu(void)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
}

/* It may take the CPU as soon as it has set the request off, so it waits for that to begin. */
static void hog(void)
{
    shared->is_busy = true;
    set_off();
    CHECK(read(ends[0], &(char){0}, 1) == 1);
    rehash();
    shared->is_busy = false;
}

static void compete(void)
{
    CHECK(!is_struck || write(ends[1], "", 1) == 1);
    while (shared->is_busy)
        sched_yield();
}

static void use_one_cpu_and_pipe(void)
{
    use_one_cpu();
    use_pipe();
}

static const struct fault faults[] = {
    {"mutex", look_up, "flusher", .neighbour = flush},
    {"unmarked", look_up, "resizer", .neighbour = hold_computing},
    {"chain", look_up, "indexer", .neighbour = hold_in_chain},
    {"queue", look_up, "archiver", .neighbour = hold_with_queue},
    {"timeout", try_look_up, "archiver", .neighbour = hold_past_timeout},
    {"heap", look_up, "archiver", hold_asleep, .prepare = use_heap_lock},
    {"priority", look_up, "archiver", hold_asleep, .prepare = use_priority_lock},
    {"robust", look_up, "archiver", hold_asleep, .prepare = use_robust_lock},
    {"shared", look_up, "backup", hold_asleep, true, use_shared_lock},
    {"rwlock", read_table, "migrator", .neighbour = rewrite_table},
    {"flock", lock_file, "backup", hold_file, .is_process = true},
    {"pipe", fetch, "producer", answer_late, .prepare = use_pipe},
    {"fifo", fetch, "producer", answer_late, true, use_fifo},
    {"unix", fetch, "database", answer_late, true, use_unix_socket},
    {"tcp", fetch, "database", answer_late, true, use_tcp},
    {"condition", take_token, "refiller", .neighbour = refill_late},
    {"sleep", .request = back_off},
    {"page", touch_page, "pager", page_in_late, .prepare = use_lazy_page},
    {"code", .request = grow},
    {"thread", compete, "encoder", hog, .prepare = use_one_cpu_and_pipe},
    {"process", compete, "miner", hog, true, use_one_cpu_and_pipe},
};

static void *run_neighbour(void *argument)
{
    const struct fault *fault = argument;

    prctl(PR_SET_NAME, fault->neighbour_name);
    fault->neighbour();
    return NULL;
}

static void serve(const struct fault *fault)
{
    bool has_neighbour = is_struck && fault->neighbour;
    pid_t child = has_neighbour && fault->is_process ? fork() : -1;
    pthread_t thread = 0;

    if (child == 0)
        _exit(run_neighbour((void *)fault) != NULL);
    if (has_neighbour && child < 0)
        pthread_create(&thread, NULL, run_neighbour, (void *)fault);
    if (has_neighbour)
        sem_wait(&shared->ready);
    TRACEBPF_BEGIN(fault->name);
    fault->request();
    parse();
    TRACEBPF_END();
    if (child > 0)
        waitpid(child, NULL, 0);
    else if (has_neighbour)
        pthread_join(thread, NULL);
}

static void plant(const struct fault *fault)
{
    cpu_set_t all;

    sched_getaffinity(0, sizeof all, &all);
    used_lock = &cache_lock;
    if (fault->prepare)
        fault->prepare();
    for (int i = 1; i <= REQUESTS; i++) {
        is_struck = i % STRIKE_EVERY == 0;
        serve(fault);
    }
    sched_setaffinity(0, sizeof all, &all);
}

OWN void *take_both(void *reversed)
{
    static atomic_int have_one;

    prctl(PR_SET_NAME, reversed ? "right" : "left");
    pthread_mutex_lock(reversed ? &index_lock : &cache_lock);
    have_one++;
    while (have_one < 2)
        sched_yield();
    CHECK(pthread_mutex_lock(reversed ? &cache_lock : &index_lock) == 0);
    return NULL;
}

static void deadlock(void)
{
    pthread_t left, right;

    TRACEBPF_SCOPE("deadlock");
    pthread_create(&left, NULL, take_both, NULL);
    pthread_create(&right, NULL, take_both, "reversed");
    pthread_join(left, NULL);
}

static void *idle(void *unused)
{
    sem_post(&shared->ready);
    pause();
    return unused;
}

static void *plant_named(void *name)
{
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        if (strcmp(name, faults[i].name) == 0)
            plant(&faults[i]);
    }
    return NULL;
}

/* More threads without markers than the tracer can watch, and then a new one with a fault. */
static void crowd(void)
{
    pthread_attr_t small;
    pthread_t thread;

    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    for (int i = 0; i < 6500; i++) {
        CHECK(pthread_create(&thread, &small, idle, NULL) == 0);
        sem_wait(&shared->ready);
    }
    pthread_create(&thread, NULL, plant_named, "sleep");
    pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(&shared->ready, 1, 0);
    delay_us = 1000 * strtol(argv[1], NULL, 10);
    CHECK(write(STDOUT_FILENO, "\n", 1) == 1 && getchar() == '\n');
    warm_up();
    for (int word = 2; word < argc; word++) {
        if (strcmp(argv[word], "deadlock") == 0)
            deadlock();
        if (strcmp(argv[word], "crowd") == 0)
            crowd();
        plant_named(argv[word]);
    }
    return 0;
}
