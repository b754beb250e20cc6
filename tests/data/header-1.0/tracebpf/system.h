/* SPDX-License-Identifier: MIT */
/* Internal to <tracebpf.h>: what --fast needs of the CPU and the kernel, without libc or errno. */
#ifndef TRACEBPF_SYSTEM_H
#define TRACEBPF_SYSTEM_H

#include "sites.h"

#ifdef __x86_64__

#define TRACEBPF_MMAP_ 9
#define TRACEBPF_MUNMAP_ 11
#define TRACEBPF_MADVISE_ 28

TRACEBPF_HOT_ const char *tracebpf_self_(void)
{
    const char *self;
    __asm__("{movq %%fs:0, %0|mov %0, qword ptr fs:[0]}" : "=r"(self));
    return self;
}

TRACEBPF_HOT_ unsigned tracebpf_stack_(void)
{
    unsigned pointer;
    __asm__("{movl %%esp, %0|mov %0, esp}" : "=r"(pointer));
    return pointer;
}

/* Unless `ordered`, the CPU may read the counter a few instructions early. */
TRACEBPF_HOT_ uint64_t tracebpf_counter_(int ordered)
{
    uint64_t low;
    uint64_t high;
    if (ordered)
        __asm__ __volatile__("lfence" ::: "memory");
    __asm__ __volatile__("rdtsc" : "=a"(low), "=d"(high));
    return high << 32 | low;
}

/* Compilers use this instruction only when told to, though all but the oldest CPUs have it. */
TRACEBPF_HOT_ void tracebpf_prepare_(const uint64_t *word)
{
    __asm__("prefetchw %0" : : "m"(*(const char *)word));
}

/* The sixth argument is 0. */
TRACEBPF_COLD_ long tracebpf_call_(long number, long a, long b, long c, long d, long e)
{
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = 0;
    __asm__ __volatile__("syscall"
                         : "+a"(number)
                         : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                         : "rcx", "r11", "memory");
    return number;
}

#else

#define TRACEBPF_MMAP_ 222
#define TRACEBPF_MUNMAP_ 215
#define TRACEBPF_MADVISE_ 233

TRACEBPF_HOT_ const char *tracebpf_self_(void)
{
    const char *self;
    __asm__("mrs %0, tpidr_el0" : "=r"(self));
    return self;
}

TRACEBPF_HOT_ unsigned tracebpf_stack_(void)
{
    uint64_t pointer;
    __asm__("mov %0, sp" : "=r"(pointer));
    return (unsigned)pointer;
}

TRACEBPF_HOT_ uint64_t tracebpf_counter_(int ordered)
{
    uint64_t ticks;
    if (ordered)
        __asm__ __volatile__("isb" ::: "memory");
    __asm__ __volatile__("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
}

TRACEBPF_HOT_ void tracebpf_prepare_(const uint64_t *word)
{
    __builtin_prefetch(word, 1);
}

TRACEBPF_COLD_ long tracebpf_call_(long number, long a, long b, long c, long d, long e)
{
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = a;
    register long x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d;
    register long x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = 0;
    __asm__ __volatile__("svc 0"
                         : "+r"(x0)
                         : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                         : "memory");
    return x0;
}

#endif

/* The same on both machines. */
#define TRACEBPF_READ_WRITE_ 3
#define TRACEBPF_SHARED_IN_PLACE_ 0x31
#define TRACEBPF_PRIVATE_ANONYMOUS_ 0x22
#define TRACEBPF_DO_NOT_FORK_ 10
#define TRACEBPF_WIPE_ON_FORK_ 18
#define TRACEBPF_MONOTONIC_ 1

/* These two are negative for a failure. */
TRACEBPF_HOT_ long tracebpf_map_(long address, long size, long flags)
{
    return tracebpf_call_(TRACEBPF_MMAP_, address, size, TRACEBPF_READ_WRITE_, flags, -1);
}

TRACEBPF_HOT_ long tracebpf_advise_(long address, long size, long advice)
{
    return tracebpf_call_(TRACEBPF_MADVISE_, address, size, advice, 0, 0);
}

TRACEBPF_HOT_ void tracebpf_unmap_(long address, long size)
{
    tracebpf_call_(TRACEBPF_MUNMAP_, address, size, 0, 0, 0);
}

TRACEBPF_COLD_ uint64_t tracebpf_nanoseconds_(uint64_t clock_gettime_address)
{
    uint64_t time[2] = {0, 0};
    ((int (*)(int, uint64_t *))clock_gettime_address)(TRACEBPF_MONOTONIC_, time);
    return time[0] * 1000000000 + time[1];
}

#endif
