/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: the USDT probes that all of a module's markers share.
 *
 * The probes, their notes and the semaphores form one comdat group, so the linker keeps one copy
 * per executable or library. The notes are those of <sys/sdt.h>, which is not included because
 * that would fix the meaning of _SDT_HAS_SEMAPHORES for the program's own probes.
 */
#ifndef TRACEBPF_PROBES_H
#define TRACEBPF_PROBES_H

#include <stdint.h>

/* clang-format off */
#ifdef __x86_64__
#define TRACEBPF_ENTRY_ ""
/* Newer kernels turn the second, 10-byte nop into a call, which is cheaper than a trap. */
#define TRACEBPF_NOP_ ".byte 0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0\n"
#define TRACEBPF_OPERANDS_ "8@%rdi 8@%rsi 8@%rdx 8@%rcx 8@%r8 8@%r9 4@$"
#define TRACEBPF_PAGE_ "4096"
#define TRACEBPF_BEFORE_SEMAPHORE_ TRACEBPF_SYMBOL_("tracebpf_v2_gate", "object") ".zero 6\n"
typedef uint32_t tracebpf_semaphores_ __attribute__((aligned(2)));
/*
 * Some programs copy their code to huge pages, and a breakpoint in such a copy kills them. GNU ld
 * gives a section of this name a segment of its own after the constants, which they leave alone.
 * It fills its page, because the data segment would otherwise map that page too.
 */
#define TRACEBPF_CODE_ TRACEBPF_SECTION_(".gnu_extab.tracebpf_v2", "ax", "progbits")
#define TRACEBPF_CODE_END_ ".balign 4096\n"
#else
#define TRACEBPF_ENTRY_ "hint 34\n" /* bti c, for linker veneers */
#define TRACEBPF_NOP_ "nop\n"
#define TRACEBPF_OPERANDS_ "8@x0 8@x1 8@x2 8@x3 8@x4 8@x5 4@"
#define TRACEBPF_PAGE_ "65536"
#define TRACEBPF_BEFORE_SEMAPHORE_ ""
typedef uint32_t tracebpf_semaphores_;
#define TRACEBPF_CODE_ TRACEBPF_SECTION_(".text.tracebpf_v2", "ax", "progbits")
#define TRACEBPF_CODE_END_ ""
#endif

#define TRACEBPF_SECTION_(name, flags, type) \
    ".pushsection " name ",\"" flags "G\",\"" type "\",tracebpf_v2_semaphore,comdat\n"
#define TRACEBPF_SYMBOL_(name, type) \
    ".weak " name "\n.hidden " name "\n.type " name ",%" type "\n" name ":\n"
#define TRACEBPF_PROBE_(probe, semaphore, version) \
    TRACEBPF_CODE_ \
    ".balign 16\n" \
    TRACEBPF_SYMBOL_("tracebpf_v2_" probe, "function") \
    ".cfi_startproc\n" TRACEBPF_ENTRY_ \
    "990: " TRACEBPF_NOP_ "ret\n" \
    ".cfi_endproc\n" \
    "995: .size tracebpf_v2_" probe ", 995b - tracebpf_v2_" probe "\n" \
    ".4byte _.stapsdt.base - .\n" /* keeps that section from the linker's garbage collector */ \
    ".popsection\n" \
    TRACEBPF_SECTION_(".note.stapsdt", "", "note") \
    ".balign 4\n" \
    ".4byte 992f - 991f, 994f - 993f, 3\n" \
    "991: .asciz \"stapsdt\"\n" \
    "992: .balign 4\n" \
    "993: .8byte 990b, _.stapsdt.base, tracebpf_v2_semaphore + " semaphore "\n" \
    ".asciz \"tracebpf\", \"" probe "\", \"" TRACEBPF_OPERANDS_ version "\"\n" \
    "994: .balign 4\n" \
    ".popsection\n"

#define TRACEBPF_DEFINE_PROBES_() __asm__( \
    ".ifndef _.stapsdt.base\n" \
    ".pushsection .stapsdt.base,\"aG\",\"progbits\",.stapsdt.base,comdat\n" \
    ".weak _.stapsdt.base\n.hidden _.stapsdt.base\n" \
    "_.stapsdt.base: .space 1\n.size _.stapsdt.base, 1\n" \
    ".popsection\n" \
    ".endif\n" \
    /* Link-time optimisation joins the copies from many files into one. */ \
    ".ifndef tracebpf_v2_semaphore\n" \
    TRACEBPF_SECTION_(".probes", "aw", "progbits") \
    /* The kernel finds a semaphore by file page, which lld would otherwise share with RELRO. */ \
    ".balign " TRACEBPF_PAGE_ "\n" TRACEBPF_BEFORE_SEMAPHORE_ \
    TRACEBPF_SYMBOL_("tracebpf_v2_semaphore", "object") \
    ".2byte 0, 0\n.size tracebpf_v2_semaphore, 4\n" \
    TRACEBPF_SYMBOL_("tracebpf_v2_setup_semaphore", "object") \
    ".2byte 0\n.size tracebpf_v2_setup_semaphore, 2\n" \
    ".balign 64\n" \
    TRACEBPF_SYMBOL_("tracebpf_v2_module", "object") \
    ".zero 128\n.size tracebpf_v2_module, 128\n" \
    TRACEBPF_SYMBOL_("tracebpf_v2_countdowns", "object") \
    ".zero 2048\n.size tracebpf_v2_countdowns, 2048\n" \
    ".popsection\n" \
    /* On a file page that lld or mold maps twice, the kernel would lower the semaphore twice. */ \
    TRACEBPF_CODE_ \
    ".balign " TRACEBPF_PAGE_ "\n" \
    ".popsection\n" \
    /* Each version is added to TRACEBPF_ABI_MAGIC_, and written in decimal for other tracers. */ \
    TRACEBPF_PROBE_("begin", "0", "1952579586") \
    TRACEBPF_PROBE_("end", "0", "1952579586") \
    TRACEBPF_PROBE_("event", "0", "1952579586") \
    TRACEBPF_PROBE_("fast", "2", "1952579587") \
    TRACEBPF_CODE_ \
    TRACEBPF_SYMBOL_("tracebpf_v2_setup", "function") \
    ".cfi_startproc\n" TRACEBPF_ENTRY_ "nop\nret\n.cfi_endproc\n" \
    TRACEBPF_CODE_END_ \
    ".popsection\n" \
    ".endif\n")

TRACEBPF_DEFINE_PROBES_();
/* clang-format on */

#define TRACEBPF_HIDDEN_ __attribute__((visibility("hidden")))

/*
 * Each source file has its own copy of our functions, so that none runs code that was compiled for
 * a newer CPU than its own was. Only a C++ module may not export a template that names such a copy.
 */
#ifdef __cpp_modules
#define TRACEBPF_LOCAL_ inline TRACEBPF_HIDDEN_
#define TRACEBPF_INLINE_ inline TRACEBPF_HIDDEN_
#else
#define TRACEBPF_LOCAL_ static
#define TRACEBPF_INLINE_ static inline
#endif

#define TRACEBPF_OWN_ __attribute__((unused, no_instrument_function)) TRACEBPF_UNCHECKED_
#define TRACEBPF_COLD_ TRACEBPF_LOCAL_ __attribute__((cold, noinline)) TRACEBPF_OWN_
#define TRACEBPF_QUICK_ TRACEBPF_LOCAL_ __attribute__((hot, noinline)) TRACEBPF_OWN_
#define TRACEBPF_HOT_ TRACEBPF_INLINE_ __attribute__((always_inline)) TRACEBPF_OWN_
#define TRACEBPF_RARELY_(condition) __builtin_expect(!!(condition), 0)

/* Sanitizers would object to reading a string by whole words, and to calling into the vDSO. */
#if defined(__clang__)
#define TRACEBPF_UNCHECKED_ \
    __attribute__((no_sanitize("address", "hwaddress", "memory", "thread", "undefined", "cfi")))
#elif __GNUC__ >= 5
#define TRACEBPF_UNCHECKED_ __attribute__((no_sanitize_address, no_sanitize_thread))
#else
#define TRACEBPF_UNCHECKED_
#endif

/* The two semaphores, read as one word: that of the three public probes, and that of --fast. */
#define TRACEBPF_PUBLIC_PROBES_ 0xffffU
#define TRACEBPF_FAST_PROBE_ 0xffff0000U

#define TRACEBPF_COUNTDOWN_BITS_ 5

/* What --fast keeps for each executable or library. No struct here has padding, for -fpack-struct.
 */
struct __attribute__((aligned(64))) tracebpf_module_ {
    struct tracebpf_state_ *state;
    uint64_t key; /* the module's part of a slot's key; 0 until the tracer approves it */
    struct tracebpf_state_ *bare_state; /* `state`, once bare.h may use it */
    uint64_t heads[5];                  /* of bare.h's records, less the addresses of their sites */
    struct tracebpf_state_ *candidate;
    unsigned grant; /* the bits that the tracer wants in each head */
    unsigned module_id;
    unsigned setup_lock; /* guards `candidate` */
    unsigned tried;      /* mapping failed, since the setup semaphore was last raised */
};

#ifdef __cplusplus
extern "C" {
#endif
extern TRACEBPF_HIDDEN_ volatile tracebpf_semaphores_ tracebpf_v2_semaphore;
/* On x86-64, the public semaphore is the top of this word, and all below it is 0. */
extern TRACEBPF_HIDDEN_ uint64_t tracebpf_v2_gate;
extern TRACEBPF_HIDDEN_ volatile uint16_t tracebpf_v2_setup_semaphore;
extern TRACEBPF_HIDDEN_ struct tracebpf_module_ tracebpf_v2_module;
/* Markers until the next calibration. Each has a cache line, for the threads that hash to it. */
extern TRACEBPF_HIDDEN_ volatile unsigned char tracebpf_v2_countdowns[][64];
typedef void tracebpf_probe_(const char *, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
extern TRACEBPF_HIDDEN_ __attribute__((nothrow)) tracebpf_probe_ tracebpf_v2_begin;
extern TRACEBPF_HIDDEN_ __attribute__((nothrow)) tracebpf_probe_ tracebpf_v2_end;
extern TRACEBPF_HIDDEN_ __attribute__((nothrow)) tracebpf_probe_ tracebpf_v2_event;
extern TRACEBPF_HIDDEN_ __attribute__((nothrow)) tracebpf_probe_ tracebpf_v2_fast;
extern TRACEBPF_HIDDEN_ __attribute__((nothrow)) void tracebpf_v2_setup(void);
#ifdef __cplusplus
}
#endif

#endif
