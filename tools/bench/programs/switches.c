/* Usage: switches ROUNDS. Two traced threads on one CPU wake each other; each switch is a "marker".
 */
#include "reference.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <tracebpf.h>
#include <unistd.h>

#define ROUNDS_A_REFERENCE 50

static int there[2], back[2];

static void *echo(void *unused)
{
    char byte;

    for (int round = 0; read(there[0], &byte, 1) == 1; round++) {
        if (round == 0)
            TRACEBPF_INSTANT("echo");
        if (write(back[1], &byte, 1) != 1)
            break;
    }
    return unused;
}

static uint64_t count_switches(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return (uint64_t)(usage.ru_nvcsw + usage.ru_nivcsw);
}

int main(int argc, char **argv)
{
    uint64_t rounds = number_argument(argc, argv, 1);
    pthread_t thread;
    cpu_set_t one;
    char byte = 0;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) || pipe(there) || pipe(back) ||
        pthread_create(&thread, NULL, echo, NULL))
        err(1, "cannot set up");
    await_go();
    TRACEBPF_INSTANT("main");
    uint64_t switches = count_switches();
    uint64_t begin = cpu_time();
    while (rounds--) {
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
            err(1, "pipe");
        if (rounds % ROUNDS_A_REFERENCE == 0)
            time_reference();
    }
    return report_with_reference(count_switches() - switches, cpu_time() - begin);
}
