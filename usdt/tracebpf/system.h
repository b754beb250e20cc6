/* SPDX-License-Identifier: MIT */
/* Internal to <tracebpf.h>: what markers need of the CPU and the kernel, without libc or errno. */
#ifndef TRACEBPF_SYSTEM_H
#define TRACEBPF_SYSTEM_H

#include "probes.h"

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

TRACEBPF_HOT_ unsigned tracebpf_thread_word_(long offset)
{
    unsigned word;
    __asm__ __volatile__("{movl %%fs:(%1), %0|mov %0, dword ptr fs:[%1]}"
                         : "=r"(word)
                         : "r"(offset));
    return word;
}

TRACEBPF_HOT_ uint64_t tracebpf_stack_(void)
{
    uint64_t pointer;
    __asm__("{movq %%rsp, %0|mov %0, rsp}" : "=r"(pointer));
    return pointer;
}

/*
 * Replaces a word that other threads change only after a long wait, unless one has just done so.
 * So it need only be safe against preemption, which spares the cost of a locked instruction.
 */
TRACEBPF_HOT_ int tracebpf_exchange_own_(uint64_t *word, uint64_t old, uint64_t wanted)
{
#ifdef __GCC_ASM_FLAG_OUTPUTS__
    int is_done;
    __asm__ __volatile__("{cmpxchgq %3, %1|cmpxchg %1, %3}"
                         : "=@ccz"(is_done), "+m"(*word), "+a"(old)
                         : "r"(wanted)
                         : "memory");
    return __builtin_expect(is_done, 1) != 0;
#else
    return __sync_bool_compare_and_swap(word, old, wanted);
#endif
}

/* Valgrind knows this sequence, which otherwise does nothing, as the request RUNNING_ON_VALGRIND.
 */
TRACEBPF_HOT_ uint64_t tracebpf_on_valgrind_(void)
{
    const uint64_t request[6] = {0x1001, 0, 0, 0, 0, 0};
    uint64_t answer = 0;
    /* rol $3, $13, $61 and $51 on %rdi; xchg %rbx, %rbx */
    __asm__ __volatile__(".byte 0x48, 0xc1, 0xc7, 3, 0x48, 0xc1, 0xc7, 13, 0x48, 0xc1, 0xc7, 61\n"
                         ".byte 0x48, 0xc1, 0xc7, 51, 0x48, 0x87, 0xdb"
                         : "+d"(answer)
                         : "a"(request)
                         : "cc", "memory");
    return answer;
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

TRACEBPF_HOT_ unsigned tracebpf_thread_word_(long offset)
{
    return *(const volatile unsigned *)(const void *)(tracebpf_self_() + offset);
}

TRACEBPF_HOT_ uint64_t tracebpf_stack_(void)
{
    uint64_t pointer;
    __asm__("mov %0, sp" : "=r"(pointer));
    return pointer;
}

/* Not a builtin, which may call into libgcc. */
TRACEBPF_HOT_ int tracebpf_exchange_own_(uint64_t *word, uint64_t old, uint64_t wanted)
{
    uint64_t found;
    unsigned failed = 1;
    __asm__ __volatile__("ldaxr %0, %2\ncmp %0, %3\nb.ne 1f\nstxr %w1, %4, %2\n1:"
                         : "=&r"(found), "+&r"(failed), "+Q"(*word)
                         : "r"(old), "r"(wanted)
                         : "cc", "memory");
    return !failed;
}

TRACEBPF_HOT_ uint64_t tracebpf_on_valgrind_(void)
{
    const uint64_t request[6] = {0x1001, 0, 0, 0, 0, 0};
    register uint64_t answer __asm__("x3") = 0;
    register const uint64_t *x4 __asm__("x4") = request;
    __asm__ __volatile__("ror x12, x12, #3\nror x12, x12, #13\nror x12, x12, #51\n"
                         "ror x12, x12, #61\norr x10, x10, x10"
                         : "+r"(answer)
                         : "r"(x4)
                         : "cc", "memory");
    return answer;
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
