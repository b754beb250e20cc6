/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>.
 *
 * The probe sites, their notes and the semaphores form one comdat group, so the linker keeps one
 * copy per executable or library. The notes are those of <sys/sdt.h>, which is not included
 * because that would fix the meaning of _SDT_HAS_SEMAPHORES for the program's own probes.
 */
#ifndef TRACEBPF_SITES_H
#define TRACEBPF_SITES_H

#include <stdint.h>

/* clang-format off */
#ifdef __x86_64__
#define TRACEBPF_ENTRY_ ""
/* Newer kernels turn the second, 10-byte nop into a call, which is cheaper than a trap. */
#define TRACEBPF_NOP_ ".byte 0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0\n"
#define TRACEBPF_OPERANDS_ "8@%rdi 8@%rsi 8@%rdx 8@%rcx 8@%r8 8@%r9 4@$1952579585"
#define TRACEBPF_PAGE_ "4096"
#else
#define TRACEBPF_ENTRY_ "hint 34\n" /* bti c, for linker veneers */
#define TRACEBPF_NOP_ "nop\n"
#define TRACEBPF_OPERANDS_ "8@x0 8@x1 8@x2 8@x3 8@x4 8@x5 4@1952579585"
#define TRACEBPF_PAGE_ "65536"
#endif

#define TRACEBPF_SECTION_(name, flags, type) \
    ".pushsection " name ",\"" flags "G\",\"" type "\",tracebpf_v1_semaphore,comdat\n"
#define TRACEBPF_SYMBOL_(name, type) \
    ".weak " name "\n.hidden " name "\n.type " name ",%" type "\n" name ":\n"
#define TRACEBPF_SITE_(probe, semaphore) \
    TRACEBPF_SECTION_(".text.tracebpf_v1", "ax", "progbits") \
    ".balign 16\n" \
    TRACEBPF_SYMBOL_("tracebpf_v1_" probe, "function") \
    ".cfi_startproc\n" TRACEBPF_ENTRY_ \
    "990: " TRACEBPF_NOP_ "ret\n" \
    ".cfi_endproc\n" \
    "995: .size tracebpf_v1_" probe ", 995b - tracebpf_v1_" probe "\n" \
    ".4byte _.stapsdt.base - .\n" /* keeps that section from the linker's garbage collector */ \
    ".popsection\n" \
    TRACEBPF_SECTION_(".note.stapsdt", "", "note") \
    ".balign 4\n" \
    ".4byte 992f - 991f, 994f - 993f, 3\n" \
    "991: .asciz \"stapsdt\"\n" \
    "992: .balign 4\n" \
    "993: .8byte 990b, _.stapsdt.base, tracebpf_v1_semaphore + " semaphore "\n" \
    ".asciz \"tracebpf\", \"" probe "\", \"" TRACEBPF_OPERANDS_ "\"\n" \
    "994: .balign 4\n" \
    ".popsection\n"

__asm__(
    ".ifndef _.stapsdt.base\n"
    ".pushsection .stapsdt.base,\"aG\",\"progbits\",.stapsdt.base,comdat\n"
    ".weak _.stapsdt.base\n.hidden _.stapsdt.base\n"
    "_.stapsdt.base: .space 1\n.size _.stapsdt.base, 1\n"
    ".popsection\n"
    ".endif\n"
    /* Link-time optimisation joins the copies from many files into one. */
    ".ifndef tracebpf_v1_semaphore\n"
    TRACEBPF_SECTION_(".probes", "aw", "progbits")
    /* The kernel finds a semaphore by file page, which lld would otherwise share with RELRO. */
    ".balign " TRACEBPF_PAGE_ "\n"
    TRACEBPF_SYMBOL_("tracebpf_v1_semaphore", "object")
    ".2byte 0, 0\n.size tracebpf_v1_semaphore, 4\n"
    TRACEBPF_SYMBOL_("tracebpf_v1_invitation", "object")
    ".2byte 0\n.size tracebpf_v1_invitation, 2\n"
    ".balign 64\n"
    TRACEBPF_SYMBOL_("tracebpf_v1_module", "object")
    ".zero 64\n.size tracebpf_v1_module, 64\n"
    ".popsection\n"
    TRACEBPF_SITE_("begin", "0")
    TRACEBPF_SITE_("end", "0")
    TRACEBPF_SITE_("event", "0")
    TRACEBPF_SITE_("fast", "2")
    TRACEBPF_SECTION_(".text.tracebpf_v1", "ax", "progbits")
    TRACEBPF_SYMBOL_("tracebpf_v1_door", "function")
    ".cfi_startproc\n" TRACEBPF_ENTRY_ "nop\nret\n.cfi_endproc\n"
    ".popsection\n"
    ".endif\n");
/* clang-format on */

#define TRACEBPF_HIDDEN_ __attribute__((visibility("hidden")))
#define TRACEBPF_OWN_ __attribute__((unused, no_instrument_function)) TRACEBPF_UNCHECKED_
#define TRACEBPF_COLD_ static __attribute__((cold, noinline)) TRACEBPF_OWN_
#define TRACEBPF_QUICK_ static __attribute__((hot, noinline)) TRACEBPF_OWN_
#define TRACEBPF_RARELY_(condition) __builtin_expect(!!(condition), 0)
#define TRACEBPF_HOT_ static inline __attribute__((always_inline)) TRACEBPF_OWN_

/* Sanitizers would object to reading a string by whole words, and to calling into the vDSO. */
#if defined(__clang__)
#define TRACEBPF_UNCHECKED_ \
    __attribute__((no_sanitize("address", "hwaddress", "memory", "thread", "undefined", "cfi")))
#elif __GNUC__ >= 5
#define TRACEBPF_UNCHECKED_ __attribute__((no_sanitize_address, no_sanitize_thread))
#else
#define TRACEBPF_UNCHECKED_
#endif

/* The two semaphores, read as one word: that of the three public sites, and that of --fast. */
#define TRACEBPF_PUBLIC_SITES_ 0xffffU
#define TRACEBPF_FAST_SITE_ 0xffff0000U

/* What --fast keeps for each executable or library. */
struct tracebpf_module_ {
    struct tracebpf_home_ *home;
    uint64_t pass; /* the generation that approved it, then the bits to put in each head */
    struct tracebpf_home_ *candidate;
    unsigned ticket;
    unsigned seeking; /* a lock on the candidate */
    unsigned tried;   /* and failed, under the present invitation */
};

#ifdef __cplusplus
extern "C" {
#endif
extern TRACEBPF_HIDDEN_ volatile uint32_t tracebpf_v1_semaphore;
extern TRACEBPF_HIDDEN_ volatile uint16_t tracebpf_v1_invitation;
extern TRACEBPF_HIDDEN_ volatile struct tracebpf_module_ tracebpf_v1_module;
typedef void tracebpf_site_(const char *, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
extern TRACEBPF_HIDDEN_ __attribute__((nothrow)) tracebpf_site_ tracebpf_v1_begin;
extern TRACEBPF_HIDDEN_ __attribute__((nothrow)) tracebpf_site_ tracebpf_v1_end;
extern TRACEBPF_HIDDEN_ __attribute__((nothrow)) tracebpf_site_ tracebpf_v1_event;
extern TRACEBPF_HIDDEN_ __attribute__((nothrow)) tracebpf_site_ tracebpf_v1_fast;
extern TRACEBPF_HIDDEN_ __attribute__((nothrow)) void tracebpf_v1_door(void);
#ifdef __cplusplus
}
#endif

#endif
