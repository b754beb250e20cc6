/*
 * A short symbol can keep the demangler busy for years, with or without output. This form of it
 * takes no lock and no heap, so we jump out once the buffer is full or its CPU time is up.
 */
#include "loader/symbols/demangle.h"

#include "lib/base/units.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_SYMBOL 1024 /* the demangler's own limit, which bounds its stack */
#define PATIENCE (50 * MILLISECOND)

struct name {
    char *cursor, *last;
    volatile bool usable;
    sigjmp_buf escape;
};

static _Thread_local struct name *volatile current;

static void on_timeout(int number)
{
    (void)number;
    if (current)
        siglongjmp(current->escape, 1);
}

static void append(const char *piece, size_t size, void *context)
{
    struct name *name = context;
    size_t room = (size_t)(name->last - name->cursor);

    name->cursor = mempcpy(name->cursor, piece, size < room ? size : room);
    *name->cursor = 0;
    if (size > room) {
        name->usable = true;
        siglongjmp(name->escape, 1);
    }
}

static void attempt(struct name *name, const char *symbol, timer_t timer)
{
    if (sigsetjmp(name->escape, 0) == 0) {
        current = name;
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = PATIENCE}, NULL);
        name->usable = cplus_demangle_v3_callback(symbol, DMGL_NO_OPTS, append, name);
    }
    current = NULL;
}

const char *demangle(const char *symbol, char *buffer, size_t size)
{
    struct sigevent alarm = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGVTALRM};
    sigset_t wanted;
    sigset_t before;
    timer_t timer;

    if (size == 0 || strncmp(symbol, "_Z", 2) != 0 || strnlen(symbol, MAX_SYMBOL + 1) > MAX_SYMBOL)
        return symbol;
    alarm._sigev_un._tid = gettid();
    if (timer_create(CLOCK_THREAD_CPUTIME_ID, &alarm, &timer))
        return symbol;
    struct name name = {.cursor = buffer, .last = buffer + size - 1};
    *buffer = 0;
    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = on_timeout}, NULL);
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGVTALRM);
    pthread_sigmask(SIG_UNBLOCK, &wanted, &before);
    attempt(&name, symbol, timer);
    timer_delete(timer);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return name.usable ? buffer : symbol;
}
