/*
 * A program with probes of its own, which it fires on request. It speaks the puppet's protocol:
 * an act and a number on each line, answered by "PID TID RESULT".
 */
#define _SDT_HAS_SEMAPHORES 1 // NOLINT(bugprone-reserved-identifier)
#include <sys/sdt.h>
#include <tracebpf.h>

#include "warm_up.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define SEMAPHORE(probe)               \
    __attribute__((section(".probes"), \
                   used)) static volatile unsigned short shop_##probe##_semaphore
#define ACT(name) __attribute__((noinline)) static void name(__attribute__((unused)) long number)

SEMAPHORE(order__start);
SEMAPHORE(order__done);
SEMAPHORE(pack__start);
SEMAPHORE(pack__done);
SEMAPHORE(parcel__start);
SEMAPHORE(parcel__commit);
SEMAPHORE(parcel__abort);
SEMAPHORE(call__entry);
SEMAPHORE(call__return);
SEMAPHORE(numbers);
SEMAPHORE(strings);
SEMAPHORE(customer);
SEMAPHORE(odd);
SEMAPHORE(gate);
SEMAPHORE(gated);

int stock[] = {11, -22, 33};
static jmp_buf on_error;

/* Recurses `depth` times, and then fails or returns. */
__attribute__((noinline)) static void pack(long depth, int fails) // NOLINT(misc-no-recursion)
{
    DTRACE_PROBE1(shop, pack__start, depth);
    if (depth)
        pack(depth - 1, fails);
    else if (fails)
        longjmp(on_error, 1);
    DTRACE_PROBE(shop, pack__done);
}

__attribute__((noinline)) static void place_order(const char *item, long depth, int fails)
{
    DTRACE_PROBE1(shop, order__start, item);
    pack(depth, fails);
    DTRACE_PROBE1(shop, order__done, depth * 10);
}

ACT(order)
{
    place_order("tea", number, 0);
}

ACT(orders)
{
    while (number--)
        place_order("tea", 0, 0);
}

ACT(fail)
{
    if (!setjmp(on_error))
        place_order("eggs", number, 1);
}

/* An error that is caught inside the order. */
ACT(recover)
{
    DTRACE_PROBE1(shop, order__start, "milk");
    if (!setjmp(on_error))
        pack(number, 1);
    DTRACE_PROBE1(shop, order__done, 0);
}

ACT(mixed)
{
    TRACEBPF_BEGIN("own");
    number ? fail(0) : order(0);
    TRACEBPF_END();
}

ACT(inside)
{
    DTRACE_PROBE1(shop, order__start, "jam");
    TRACEBPF_BEGIN("own");
    if (!number)
        TRACEBPF_END();
    DTRACE_PROBE1(shop, order__done, 0);
}

/* Helpers, whose stack pointer says little. */
ACT(enter)
{
    DTRACE_PROBE1(shop, call__entry, number);
}

ACT(leave)
{
    DTRACE_PROBE1(shop, call__return, number);
}

ACT(ship)
{
    DTRACE_PROBE2(shop, parcel__start, number, "north");
}

static void *deliver_there(void *number)
{
    DTRACE_PROBE2(shop, parcel__commit, *(long *)number, "north");
    return NULL;
}

ACT(deliver)
{
    pthread_t thread;

    pthread_create(&thread, NULL, deliver_there, &number);
    pthread_join(thread, NULL);
}

ACT(lose)
{
    DTRACE_PROBE2(shop, parcel__abort, number, "north");
}

ACT(numbers)
{
    int *volatile opaque = stock;

    DTRACE_PROBE8(shop, numbers, (int8_t)-number, (uint16_t)-number, (int32_t)-number, -number, -7,
                  stock[1], opaque[number], (void *)0xabc0);
}

ACT(strings)
{
    static char text[2000];
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *at_edge = memset(pages + 4093, 'z', 3);

    munmap(pages + 4096, 4096);
    memset(text, 'x', sizeof text - 1);
    DTRACE_PROBE5(shop, strings, at_edge, 3, text + sizeof text - 1 - number, (char *)NULL,
                  (char *)8);
}

ACT(customer)
{
    DTRACE_PROBE1(shop, customer, number ? "alice" : NULL);
}

ACT(odd)
{
    // clang-format off
#ifdef __x86_64__
    __asm__ volatile(STAP_PROBE_ASM(shop, odd, 8@%%xmm0 8@missing(%%rip) -4@$5)::);
#else
    __asm__ volatile(STAP_PROBE_ASM(shop, odd, 8@v0 8@missing -4@5)::);
#endif
    // clang-format on
}

ACT(gated)
{
    if (shop_gate_semaphore) {
        DTRACE_PROBE(shop, gate);
        DTRACE_PROBE(shop, gated);
    }
}

ACT(warm)
{
    warm_up();
}

/* The child takes over until its input has an empty line. */
ACT(child)
{
    if (fork() > 0)
        wait(NULL);
}

#define ROW(name)   \
    {               \
#name, name \
    }

static const struct {
    const char *name;
    void (*run)(long number);
} acts[] = {ROW(order),   ROW(orders),   ROW(fail), ROW(recover), ROW(mixed), ROW(inside),
            ROW(enter),   ROW(leave),    ROW(ship), ROW(deliver), ROW(lose),  ROW(numbers),
            ROW(strings), ROW(customer), ROW(odd),  ROW(gated),   ROW(child), ROW(warm)};

int main(void)
{
    char line[64];

    setvbuf(stdin, NULL, _IONBF, 0);
    for (;;) {
        dprintf(STDOUT_FILENO, "%d %d %d\n", getpid(), gettid(), shop_pack__start_semaphore);
        if (!fgets(line, sizeof line, stdin) || *line == '\n')
            return 0;
        char *number = line + strcspn(line, " \n");
        *number++ = 0;
        for (size_t i = 0; i < sizeof acts / sizeof acts[0]; i++) {
            if (strcmp(line, acts[i].name) == 0)
                acts[i].run(strtol(number, NULL, 10));
        }
    }
}
