#include "loader/os/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/time.h>

#define NUDGE_MICROSECONDS 100000

static atomic_uint pending, stop_count;
static atomic_bool stop_wanted, triggered;
static bool has_trigger;

static void set_timer(long microseconds)
{
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

static void only_interrupt(int signal)
{
    (void)signal;
}

static void note(int signal)
{
    pending |= 1U << signal;
}

static void note_trigger(int signal)
{
    (void)signal;
    triggered = true;
}

static void note_stop(int signal)
{
    int saved = errno;

    note(signal);
    stop_count++;
    if (!atomic_exchange(&stop_wanted, true))
        set_timer(NUDGE_MICROSECONDS);
    errno = saved;
}

/* Without SA_RESTART, so that waits and writes return. */
static void handle(int signal, void (*handler)(int))
{
    sigset_t set;

    sigaction(signal, &(struct sigaction){.sa_handler = handler}, NULL);
    sigemptyset(&set);
    sigaddset(&set, signal);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
}

void signals_catch(bool for_command)
{
    struct sigaction hangup;

    handle(SIGALRM, only_interrupt);
    handle(SIGCHLD, only_interrupt);
    handle(SIGPIPE, SIG_IGN);
    handle(SIGXFSZ, SIG_IGN);
    handle(SIGINT, note_stop);
    handle(SIGTERM, note_stop);
    handle(SIGQUIT, note_stop);
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN) /* as under nohup */
        handle(SIGHUP, note_stop);
    if (for_command || has_trigger)
        handle(SIGUSR1, has_trigger ? note_trigger : note);
    if (for_command)
        handle(SIGUSR2, note);
}

void signals_want_trigger(void)
{
    has_trigger = true;
}

bool signals_take_trigger(void)
{
    return atomic_exchange(&triggered, false);
}

bool signals_stop_wanted(void)
{
    return stop_wanted;
}

unsigned signals_stop_count(void)
{
    return stop_count;
}

int signals_take(void)
{
    if (!pending)
        return 0;
    int signal = __builtin_ctz(pending);
    pending &= ~(1U << signal);
    return signal;
}

void signals_end_interrupts(void)
{
    stop_wanted = true;
    set_timer(0);
}
