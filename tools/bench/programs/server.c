/*
 * Usage: server REQUESTS CONNECTIONS. An event loop, whose client is a child process that sends
 * 50,000 requests a second, one on each connection at a time. Reports the server's CPU time for
 * the second half of them, since --fast takes a moment to set itself up.
 */
#include "reference.h"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <tracebpf.h>
#include <unistd.h>

#define MAX_CONNECTIONS 64
#define REQUEST_EVERY (SECOND / 50000)
#define MESSAGE_SIZE 128
#define MARKERS_A_REQUEST 6
#define HASH_ROUNDS 40
#define REQUESTS_A_REFERENCE 128

static int ends[MAX_CONNECTIONS][2];
static unsigned char message[MESSAGE_SIZE];

static void check_moved(ssize_t size)
{
    if (size != MESSAGE_SIZE)
        errx(1, "a message was cut");
}

/* Left to the scheduler, the two share a CPU in some runs, which changes the cost of a wake-up. */
static void pin(int nth)
{
    cpu_set_t allowed, one;

    CPU_ZERO(&one);
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0)
            CPU_SET(cpu, &one);
    }
    if (sched_setaffinity(0, sizeof one, &one))
        err(1, "cannot have a CPU each");
}

static void run_client(uint64_t requests, uint64_t connections)
{
    prctl(PR_SET_TIMERSLACK, 1);
    check_moved(read(ends[0][1], message, sizeof message));
    for (uint64_t sent = 0, begin = now(); sent < requests; sent += connections) {
        uint64_t next = begin + sent * REQUEST_EVERY;

        if (now() < next)
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                            &(struct timespec){(time_t)(next / SECOND), (long)(next % SECOND)},
                            NULL);
        for (uint64_t i = 0; i < connections; i++)
            check_moved(write(ends[i][1], message, sizeof message));
        for (uint64_t i = 0; i < connections; i++)
            check_moved(read(ends[i][1], message, sizeof message));
    }
}

static void handle(int fd)
{
    uint64_t hash = 0;

    TRACEBPF_SCOPE(SPAN_NAME);
    check_moved(read(fd, message, sizeof message));
    TRACEBPF_BEGIN("look up");
    for (int i = 0; i < HASH_ROUNDS * MESSAGE_SIZE; i++)
        hash = (hash ^ message[i % MESSAGE_SIZE]) * 0x100000001b3;
    message[0] = (unsigned char)hash;
    TRACEBPF_END();
    TRACEBPF_SCOPE("reply");
    check_moved(write(fd, message, sizeof message));
}

static uint64_t serve(int epoll, uint64_t least)
{
    struct epoll_event ready[MAX_CONNECTIONS];
    uint64_t served = 0;

    while (served < least) {
        for (int i = epoll_wait(epoll, ready, MAX_CONNECTIONS, -1); i > 0; served++)
            handle(ready[--i].data.fd);
    }
    return served;
}

int main(int argc, char **argv)
{
    uint64_t requests = number_argument(argc, argv, 1);
    uint64_t connections = number_argument(argc, argv, 2);
    int epoll = epoll_create1(0);

    for (uint64_t i = 0; i < connections; i++) {
        if (i == MAX_CONNECTIONS || socketpair(AF_UNIX, SOCK_STREAM, 0, ends[i]) ||
            epoll_ctl(epoll, EPOLL_CTL_ADD, ends[i][0],
                      &(struct epoll_event){EPOLLIN, {.fd = ends[i][0]}}))
            err(1, "cannot set up");
    }
    if (fork() == 0) {
        pin(1);
        run_client(requests, connections);
        return 0;
    }
    pin(0);
    await_go();
    check_moved(write(ends[0][0], message, sizeof message));

    uint64_t untimed = serve(epoll, requests / 2), begin = cpu_time();
    uint64_t timed = 0;
    while (untimed + timed < requests) {
        uint64_t left = requests - untimed - timed;

        timed += serve(epoll, left < REQUESTS_A_REFERENCE ? left : REQUESTS_A_REFERENCE);
        time_reference();
    }
    return report_with_reference(requests * MARKERS_A_REQUEST, cpu_time() - begin);
}
