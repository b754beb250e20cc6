/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: what a process and a tracer share under --fast, version 3.
 * docs/internals/fast-mode.md tells how they use it. Binaries keep this layout for good.
 */
#ifndef TRACEBPF_POOL_H
#define TRACEBPF_POOL_H

#define TRACEBPF_FAST_VERSION_ 3U /* in the last argument of tracebpf:fast */

/*
 * The setup probe is a nop this far after that probe. Its semaphore, this far after that probe's,
 * asks a module to make a pool.
 */
#define TRACEBPF_SETUP_PROBE_OFFSET_ 16U
#define TRACEBPF_SETUP_SEMAPHORE_OFFSET_ 2U

typedef unsigned long long tracebpf_word_;

/*
 * A process maps a private area, the process state, and right after it the pool, which the tracer
 * maps too. The pool's first block is its header. Its last block is the mailbox, in which the
 * tracer answers during setup, and which forked children do not inherit.
 */
#define TRACEBPF_STATE_SIZE_ 0x20000U
#define TRACEBPF_BLOCK_SIZE_ 0x10000U
#define TRACEBPF_POOL_SIZE_ 0x2000000U
#define TRACEBPF_MAILBOX_ 511U
#define TRACEBPF_POOL_MAGIC_ 0x336c6f6f70666274ULL

#define TRACEBPF_SLOT_CHOICES_ 8
#define TRACEBPF_SLOTS_ (1024 + TRACEBPF_SLOT_CHOICES_)
#define TRACEBPF_GRANTS_ 256
#define TRACEBPF_RANGES_ 64
#define TRACEBPF_RANGE_SHIFT_ 28
#define TRACEBPF_SMALLEST_PAGE_ 4096U

/* The state of a block. */
#define TRACEBPF_FREE_ 0
#define TRACEBPF_HELD_ 1
#define TRACEBPF_FULL_ 2 /* the tracer's to free */

/* A generation is a number from 1 to 0x7fff, in this place in its word. */
#define TRACEBPF_GENERATION_SHIFT_ 32
#define TRACEBPF_LAST_GENERATION_ 0x7fffU

/* The pool's header. The tracer writes all of it, and threads write only `block_states`. */
struct __attribute__((aligned(8))) tracebpf_pool_ {
    tracebpf_word_ generation; /* a change ends every lease and approval */
    short identity;            /* where libc keeps a thread's id, from its thread pointer; or 0 */
    unsigned short uses_vdso;  /* rather than the CPU's counter; times below are on that clock */
    unsigned unused[13];
    tracebpf_word_ length;    /* of a lease; 0 while no tracer reads the pool */
    tracebpf_word_ deadline;  /* for new leases, in case the tracer is stopped */
    tracebpf_word_ heartbeat; /* rises at intervals longer than a lease */
    /* Mappings that strings may be read from, up to the first 0: first page, then page count. */
    tracebpf_word_ readable[TRACEBPF_RANGES_];
    /* For each approved module: its module id, then the bits to put in each record's head. */
    tracebpf_word_ grants[TRACEBPF_GRANTS_];
    unsigned threads[TRACEBPF_SLOTS_]; /* by thread slot: the id of the approved thread */
    unsigned char block_states[TRACEBPF_MAILBOX_ + 1];
};

struct __attribute__((aligned(8))) tracebpf_mailbox_ {
    tracebpf_word_ magic;
    tracebpf_word_ vdso_clock; /* the address of clock_gettime(), or 0 */
    tracebpf_word_ chosen;     /* the process state to use: this one, or an older */
    tracebpf_word_ decided;    /* set last */
};

/*
 * The lowest 16 bits of a block's first word are how many of its bytes are written. Each lease
 * starts with a fence: one word, with the lease's number in place of a site.
 *
 * A record is a head, a time and a frame; the anchor, if it has one; a value, unless it is a begin
 * or an end; and the strings that are present, each padded with NULs to whole words. A text that
 * fills its limit has no NUL. The head is that of abi.h, with two more fields in its upper half.
 * Its lower half is biased, so that adding a site's address can never carry into those.
 */
#define TRACEBPF_SITE_BIAS_ 0x80000000U
#define TRACEBPF_BLOCK_WORDS_ 0x2000U
#define TRACEBPF_BARE_WORDS_ 3U
#define TRACEBPF_NAME_WORDS_ 32U
#define TRACEBPF_TEXT_WORDS_ 128U
#define TRACEBPF_RECORD_WORDS_ (5 + 2 * TRACEBPF_NAME_WORDS_ + TRACEBPF_TEXT_WORDS_)
#define TRACEBPF_WORDS_SHIFT_ 12  /* 8 bits: the size of the record */
#define TRACEBPF_MODULE_SHIFT_ 20 /* 12 bits */
#define TRACEBPF_FENCE_ (1ULL << TRACEBPF_WORDS_SHIFT_ << 32)
#define TRACEBPF_CALIBRATIONS_ \
    9 /* records in a row, of which there are two runs after some fences */

/*
 * A slow-path request: what a thread tells the kernel with a marker that it cannot stamp itself.
 * tracebpf:fast takes the request in place of the anchor. Kind 0 is no marker.
 */
struct __attribute__((aligned(8))) tracebpf_request_ {
    tracebpf_word_ anchor;
    tracebpf_word_ state;           /* the process state that this module uses, or 0 */
    tracebpf_word_ candidate;       /* one that it has made, which the tracer has yet to accept */
    tracebpf_word_ setup_semaphore; /* its address, if system calls for setup are to follow */
    tracebpf_word_ self;            /* the thread pointer, if there is a process state */
    tracebpf_word_ string;          /* a string of the marker that is not a literal, or 0 */
    unsigned module_id;             /* tells the module from others in the process */
    unsigned short slot;            /* one more than the thread's, or 0 */
    unsigned short block, used;     /* the slot's block, and how many words of it are written */
    unsigned short next;            /* the block to go on in, which may be the same, or 0 */
    unsigned char leases; /* unless 0, the thread will now write a fence with this number there */
    unsigned char uses_vdso;
    unsigned char needs_approval; /* the thread, the module or the string is not yet approved */
    unsigned char interrupted;    /* this is a signal handler, in the middle of a marker */
};

#endif
