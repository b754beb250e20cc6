/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: under --fast, stamps the commonest markers, which have nothing to copy.
 * This is tracebpf_stamp_() with all else left out. It declines while a public probe is in use.
 */
#ifndef TRACEBPF_BARE_H
#define TRACEBPF_BARE_H

#include "stamp.h"

#if defined(__x86_64__) && (!defined(__clang__) || __clang_major__ >= 9)

/*
 * rdtsc waits for the loads before it, so a chain of them costs more than all the other
 * instructions. Taking glibc's place of a thread's id as given saves one link of that chain.
 */
#define TRACEBPF_USUAL_IDENTITY_ 0x2d0
#define TRACEBPF_IS_USUAL_(identity) ((identity) == TRACEBPF_USUAL_IDENTITY_)

/* An instruction in AT&T's syntax and in Intel's, since programs may be built with -masm=intel. */
#define TRACEBPF_DO_(att, intel) "{" att "|" intel "}\n"

/*
 * Compilers take a quarter more instructions for this, and several times as many at -O0. r8 is the
 * process state, r9 the slot's offset, r10 the cursor and r11 the key.
 */
TRACEBPF_HOT_ int tracebpf_stamp_bare_(unsigned which, const char *site, uint64_t frame)
{
    /* clang-format off */
    __asm__ goto(
        TRACEBPF_DO_("mov %[state], %%r8",               "mov r8, %[state]")
        TRACEBPF_DO_("cmp %[gate], %%r8",                "cmp r8, %[gate]")
        "jbe %l[declined]\n"
        TRACEBPF_DO_("mov %%fs:%c[id], %%eax",           "mov eax, dword ptr fs:[%c[id]]")
        TRACEBPF_DO_("imul %[stride], %%eax, %%edx",     "imul edx, eax, %[stride]")
        TRACEBPF_DO_("movzwl %%dx, %%r9d",               "movzx r9d, dx")
        TRACEBPF_DO_("add %c[generation](%%r8), %%rax",  "add rax, [r8 + %c[generation]]")
        TRACEBPF_DO_("add %[module_key], %%rax",         "add rax, %[module_key]")
        TRACEBPF_DO_("cmp %c[key](%%r8, %%r9), %%rax",   "cmp rax, [r8 + r9 + %c[key]]")
        "jne %l[declined]\n"
        TRACEBPF_DO_("mov %%rax, %%r11",                 "mov r11, rax")
        TRACEBPF_DO_("cmpxchg %%rsi, %c[key](%%r8, %%r9)", "cmpxchg [r8 + r9 + %c[key]], rsi")
        "jne %l[declined]\n"
        /* From here it declines with the slot locked, which the slow path then takes over. */
        TRACEBPF_DO_("mov %c[cursor](%%r8, %%r9), %%r10", "mov r10, [r8 + r9 + %c[cursor]]")
        "rdtsc\n"
        TRACEBPF_DO_("shl $32, %%rdx",                   "shl rdx, 32")
        TRACEBPF_DO_("or %%rdx, %%rax",                  "or rax, rdx")
        TRACEBPF_DO_("cmp %c[until](%%r8, %%r9), %%rax", "cmp rax, [r8 + r9 + %c[until]]")
        "jae %l[declined]\n"
        TRACEBPF_DO_("add $24, %%r10w",                  "add r10w, 24")
        "jc %l[declined]\n" /* at the end of the block */
        TRACEBPF_DO_("mov %%rax, -16(%%r8, %%r10)",      "mov [r8 + r10 - 16], rax")
        TRACEBPF_DO_("mov %%rsi, -8(%%r8, %%r10)",       "mov [r8 + r10 - 8], rsi")
        TRACEBPF_DO_("mov %[head], %%rax",               "mov rax, %[head]")
        TRACEBPF_DO_("add %%rdi, %%rax",                 "add rax, rdi")
        TRACEBPF_DO_("mov %%rax, -24(%%r8, %%r10)",      "mov [r8 + r10 - 24], rax")
        TRACEBPF_DO_("mov %%r10, %c[cursor](%%r8, %%r9)", "mov [r8 + r9 + %c[cursor]], r10")
        TRACEBPF_DO_("mov %c[block](%%r8, %%r9), %%rax", "mov rax, [r8 + r9 + %c[block]]")
        TRACEBPF_DO_("mov %%r10, (%%r8, %%rax)",         "mov [r8 + rax], r10")
        TRACEBPF_DO_("mov %%r11, %c[key](%%r8, %%r9)",   "mov [r8 + r9 + %c[key]], r11")
        :
        : "D"(site), "S"(frame), [gate] "m"(tracebpf_v2_gate),
          [state] "m"(tracebpf_v2_module.bare_state), [module_key] "m"(tracebpf_v2_module.key),
          [head] "m"(tracebpf_v2_module.heads[which]), [id] "i"(TRACEBPF_USUAL_IDENTITY_),
          [stride] "i"(TRACEBPF_SLOT_STRIDE_), [generation] "i"(TRACEBPF_STATE_SIZE_),
          [key] "i"(__builtin_offsetof(struct tracebpf_state_, slots[0].key)),
          [until] "i"(__builtin_offsetof(struct tracebpf_state_, slots[0].until)),
          [block] "i"(__builtin_offsetof(struct tracebpf_state_, slots[0].block)),
          [cursor] "i"(__builtin_offsetof(struct tracebpf_state_, slots[0].cursor))
        : "rax", "rdx", "r8", "r9", "r10", "r11", "cc", "memory"
        : declined);
    /* clang-format on */
    return 1;
declined:
    return 0;
}

#else

#define TRACEBPF_IS_USUAL_(identity) 1

TRACEBPF_HOT_ int tracebpf_stamp_bare_(unsigned which, const char *site, uint64_t frame)
{
    struct tracebpf_state_ *const state = tracebpf_v2_module.bare_state;
    tracebpf_slot_pointer_ slot;
    uint64_t key, cursor, now;
    unsigned tid;
    if (TRACEBPF_RARELY_(!state || (tracebpf_v2_semaphore & TRACEBPF_PUBLIC_PROBES_)))
        return 0;
    tid = tracebpf_tid_(state);
    slot = tracebpf_first_slot_(state, tid);
    key = tracebpf_key_(state, tid);
    if (!tracebpf_lock_(slot, key, frame))
        return 0;
    cursor = slot->cursor;
    now = tracebpf_counter_(0);
    if (!tracebpf_may_write_(slot, cursor, now)) {
        tracebpf_unlock_(slot, key);
        return 0;
    }
    tracebpf_at_(state, cursor)[0] = tracebpf_v2_module.heads[which] + (uintptr_t)site;
    tracebpf_at_(state, cursor)[1] = now;
    tracebpf_at_(state, cursor)[2] = frame;
    tracebpf_commit_(state, slot, cursor + 8 * TRACEBPF_BARE_WORDS_);
    tracebpf_unlock_(slot, key);
    return 1;
}

#endif

/* The kinds that have a head in the module: these, and then a calibration. */
#define TRACEBPF_BARE_KIND_(which) \
    ((TRACEBPF_BEGIN_ + (which) % 2) | (which) / 2 * TRACEBPF_SCOPED_)
#define TRACEBPF_BARE_KINDS_ 4U

/* Lets the module's markers come here, once it has its grant. */
TRACEBPF_HOT_ void tracebpf_allow_bare_(struct tracebpf_state_ *state)
{
    const uint64_t flags = tracebpf_v2_module.grant | TRACEBPF_BARE_WORDS_ << TRACEBPF_WORDS_SHIFT_;
    unsigned i;
    for (i = 0; i <= TRACEBPF_BARE_KINDS_; i++)
        tracebpf_v2_module.heads[i] =
            ((flags | (i < TRACEBPF_BARE_KINDS_ ? TRACEBPF_BARE_KIND_(i) : TRACEBPF_CALIBRATE_))
             << 32) +
            TRACEBPF_SITE_BIAS_ - (uintptr_t)&tracebpf_v2_semaphore;
    /* With -mcmodel=large, sites may lie too far from the semaphore for a head to hold them. */
    if ((uintptr_t) "" - (uintptr_t)&tracebpf_v2_semaphore + TRACEBPF_SITE_BIAS_ / 2 >
        TRACEBPF_SITE_BIAS_)
        return;
    tracebpf_v2_module.bare_state =
        TRACEBPF_IS_USUAL_(tracebpf_pool_of_(state)->identity) ? state : 0;
}

#endif
