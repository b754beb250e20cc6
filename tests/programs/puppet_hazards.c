/* Acts that would trip up a marker which is stamped in the process. */
#include "puppet.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define KILL_ON(call)                                      \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

static volatile sig_atomic_t handled, in_child;
static atomic_long baton;
static sigjmp_buf storm_start;

/* Fires `number` spans, then at once installs a filter: "deadly" to what --fast needs, or not. */
ACT(sandbox)
{
    struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), KILL_ON(mmap),
                                 KILL_ON(munmap), KILL_ON(madvise),
                                 BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const unsigned short all = sizeof code / sizeof *code;
    struct sock_fprog filter = {all, code};

    if (strcmp(text, "deadly") != 0)
        filter = (struct sock_fprog){1, code + all - 1};
    fire_spans(number);
    require(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
                !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter),
            "seccomp");
    return 0;
}

/* Whether the tracer's setup to make a pool is up. */
ACT(setup_raised)
{
    return tracebpf_v2_setup_semaphore != 0;
}

/* Spans with no visit to the kernel beforehand, whatever the test asks for. */
ACT(cold_spans)
{
    fire_spans(number);
    return 0;
}

static void *fire_without_counter(void *count)
{
    require(prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0, "prctl");
    fire_spans(*(long *)count);
    return NULL;
}

static void *fire_some(void *count)
{
    fire_spans(*(long *)count);
    return NULL;
}

static void run_thread(void *(*run)(void *), long *argument)
{
    pthread_t thread = 0;

    require(!pthread_create(&thread, NULL, run, argument) && !pthread_join(thread, NULL), "thread");
}

ACT(no_counter)
{
    run_thread(fire_without_counter, &number);
    return 0;
}

/* `number` threads with `text` spans each, one after another, so that they reuse a stack. */
ACT(churn)
{
    long count = strtol(text, NULL, 10);

    while (number--)
        run_thread(fire_some, &count);
    return 0;
}

static void on_alarm(int signal)
{
    TRACEBPF_SCOPE("handler");
    TRACEBPF_SCOPE("inner");
    (void)signal;
    handled++;
}

static void on_alarm_fork(int signal)
{
    int status = 1;
    pid_t child = in_child ? -1 : fork();

    (void)signal;
    in_child |= child == 0;
    require(child <= 0 || (waitpid(child, &status, 0) == child && status == 0), "the child");
    handled++;
}

static void on_alarm_jump(int signal)
{
    (void)signal;
    handled++;
    siglongjmp(storm_start, 1);
}

/* Instants from one place, `number` of which a handler jumps out of, and then 100,000 more.
 * Gives how many returned. */
ACT(jump)
{
    static volatile long after, returned;

    signal(SIGALRM, on_alarm_jump);
    handled = 0;
    sigsetjmp(storm_start, 1);
    if (handled < number)
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 150}, NULL);
    for (; handled < number || after++ < 100000; returned++)
        TRACEBPF_INSTANT("tick");
    return returned;
}

/* Fires spans until `number` signals have landed among them, and gives how many. */
ACT(storm)
{
    const struct itimerval once = {.it_value.tv_usec = 150};
    long spans = 0;

    signal(SIGALRM, text && strcmp(text, "fork") == 0 ? on_alarm_fork : on_alarm);
    for (handled = 0; handled < number;) {
        long before = handled;

        for (setitimer(ITIMER_REAL, &once, NULL); handled == before; spans++)
            fire_spans(1);
        if (in_child)
            _exit(0);
    }
    return spans;
}

static void *catch_batons(void *count)
{
    for (long i = 0; i < *(long *)count; i++) {
        while (baton != 2 * i + 1)
            sched_yield();
        TRACEBPF_ASYNC_END("baton", 7);
        baton++;
    }
    return NULL;
}

/* One async id, begun in this thread and ended in another, `number` times. */
ACT(relay)
{
    pthread_t other = 0;

    baton = 0;
    require(!pthread_create(&other, NULL, catch_batons, &number), "thread");
    for (long i = 0; i < number; i++) {
        TRACEBPF_ASYNC_BEGIN("baton", 7);
        for (baton++; baton != 2 * i + 2;)
            sched_yield();
    }
    return pthread_join(other, NULL);
}

/* Names of every length that end at an unmapped page, and one that runs into it. */
ACT(edges)
{
    static char *end;

    if (!end) {
        end = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(end != MAP_FAILED && mprotect(end + PAGE, PAGE, PROT_NONE) == 0, "mmap");
        end = (char *)memset(end, 'x', PAGE) + PAGE;
    }
    for (long size = 1; size <= number; size++) {
        end[-1] = 0;
        TRACEBPF_BEGIN_EX(end - 1 - size, "edges", end - 1 - 4 * size);
        TRACEBPF_END();
    }
    end[-1] = 'x';
    TRACEBPF_SCOPE(end - 20);
    return 0;
}

/* A string in a mapped file, and one in the same mapping but past the end of the file. */
ACT(file_end)
{
    static const char *file;

    file = file ? file : mmap(NULL, 4 * PAGE, PROT_READ, MAP_PRIVATE, open(text, O_RDONLY), 0);
    for (long i = 0; i < number; i++) {
        TRACEBPF_SCOPE(file + i % 2 * 2 * PAGE);
    }
    return 0;
}

ACT(unload)
{
    void *library = dlopen(text, RTLD_NOW | RTLD_NOLOAD);

    while (library && !dlclose(library))
        library = dlopen(text, RTLD_NOW | RTLD_NOLOAD) && !dlclose(library) ? library : NULL;
    return 0;
}

ACT(close_all)
{
    return syscall(SYS_close_range, 3, ~0U, 0);
}

ACT(lock_memory)
{
    return mlockall(MCL_FUTURE);
}

/* Overwrites the blocks of the pool, as a wild pointer would. */
ACT(scribble)
{
    memset(tracebpf_at_(tracebpf_v2_module.state, tracebpf_offset_of_block_(1)), (int)number,
           8UL * TRACEBPF_BLOCK_SIZE_);
    return 0;
}

ACT(has_pool)
{
    return tracebpf_usable_(tracebpf_v2_module.state) != NULL;
}

const struct act hazard_acts[] = {
    {"jump", jump},
    {"file_end", file_end},
    {"sandbox", sandbox},
    {"setup_raised", setup_raised},
    {"cold_spans", cold_spans},
    {"no_counter", no_counter},
    {"churn", churn},
    {"storm", storm},
    {"relay", relay},
    {"edges", edges},
    {"unload", unload},
    {"close_all", close_all},
    {"lock_memory", lock_memory},
    {"scribble", scribble},
    {"has_pool", has_pool},
    {NULL, NULL},
};
