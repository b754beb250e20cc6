/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: what a process and a tracer share under --fast, version 2.
 * docs/architecture.md tells how they use it. Binaries keep this layout for good.
 */
#ifndef TRACEBPF_POOL_H
#define TRACEBPF_POOL_H

#define TRACEBPF_FAST_VERSION_ 2U /* in the last argument of tracebpf:fast */

/*
 * The setup probe is a nop this far after that site. Its semaphore, this far after that site's,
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
#define TRACEBPF_STATE_SIZE_ 0x10000U
#define TRACEBPF_BLOCK_SIZE_ 0x10000U
#define TRACEBPF_POOL_SIZE_ 0x2000000U
#define TRACEBPF_MAILBOX_ 511U
#define TRACEBPF_POOL_MAGIC_ 0x316c6f6f70666274ULL

#define TRACEBPF_SLOT_BITS_ 8
#define TRACEBPF_SLOT_CHOICES_ 8
#define TRACEBPF_SLOTS_ ((1 << TRACEBPF_SLOT_BITS_) + TRACEBPF_SLOT_CHOICES_)
#define TRACEBPF_GRANTS_ 256
#define TRACEBPF_RANGES_ 64
#define TRACEBPF_RANGE_SHIFT_ 28
#define TRACEBPF_SMALLEST_PAGE_ 4096U

/* The state of a block. */
#define TRACEBPF_FREE_ 0
#define TRACEBPF_HELD_ 1
#define TRACEBPF_FULL_ 2 /* the tracer's to free */

/* The pool's header. The tracer writes all of it, and threads write only `block_states`. */
struct tracebpf_pool_ {
    unsigned generation;      /* never 0; a change ends every lease and approval */
    unsigned uses_vdso;       /* rather than the CPU's counter; times below are on that clock */
    tracebpf_word_ length;    /* of a lease; 0 while no tracer reads the pool */
    tracebpf_word_ deadline;  /* for new leases, in case the tracer is stopped */
    tracebpf_word_ heartbeat; /* rises at intervals longer than a lease */
    tracebpf_word_ unused[4];
    /* Mappings that strings may be read from, up to the first 0: first page, then page count. */
    tracebpf_word_ readable[TRACEBPF_RANGES_];
    /* By thread slot: the offset of libc's thread id from the thread pointer, then that id. */
    tracebpf_word_ threads[TRACEBPF_SLOTS_];
    /* For each approved module: its module id, then the bits to put in each record's head. */
    tracebpf_word_ grants[TRACEBPF_GRANTS_];
    unsigned char block_states[TRACEBPF_MAILBOX_ + 1];
};

struct tracebpf_mailbox_ {
    tracebpf_word_ magic;
    tracebpf_word_ vdso_clock; /* the address of clock_gettime(), or 0 */
    tracebpf_word_ chosen;     /* the process state to use: this one, or an older */
    tracebpf_word_ decided;    /* set last */
};

/*
 * The first word of a block is how many of its words are written. Each lease starts with a fence.
 * A record is a head, a time, a value unless it is a begin or an end, and the strings that are
 * present, each padded with NULs to whole words. A text that fills its limit has no NUL.
 *
 * The head holds the kind, TRACEBPF_SCOPED_, the fields below, and the origin in its upper half.
 */
#define TRACEBPF_BLOCK_WORDS_ 0x2000U
#define TRACEBPF_NAME_WORDS_ 32U
#define TRACEBPF_TEXT_WORDS_ 128U
#define TRACEBPF_RECORD_WORDS_ (3 + 2 * TRACEBPF_NAME_WORDS_ + TRACEBPF_TEXT_WORDS_)
#define TRACEBPF_HAS_NAME_ 0x200U
#define TRACEBPF_HAS_GROUP_ 0x400U
#define TRACEBPF_HAS_TEXT_ 0x800U
#define TRACEBPF_WORDS_SHIFT_ 12  /* 8 bits: the size of the record */
#define TRACEBPF_MODULE_SHIFT_ 20 /* 12 bits */
#define TRACEBPF_FENCE_ (1U << TRACEBPF_WORDS_SHIFT_)

/*
 * A slow-path request: what a thread tells the kernel with a marker that it cannot stamp itself.
 * tracebpf:fast takes (name, head, value, group, text, request, version). Kind 0 is no marker.
 */
struct tracebpf_request_ {
    tracebpf_word_ state;           /* the process state that this module uses, or 0 */
    tracebpf_word_ candidate;       /* one that it has made, which the tracer has yet to accept */
    tracebpf_word_ setup_semaphore; /* its address, if system calls for setup are to follow */
    tracebpf_word_ self;            /* the thread pointer, if the thread has a slot */
    tracebpf_word_ string;          /* a string of the marker that is not a literal, or 0 */
    unsigned module_id;             /* tells the module from others in the process */
    unsigned short slot;
    unsigned short block, used; /* the slot's block, and how many words of it are written */
    unsigned short next;        /* the block to go on in, which may be the same, or 0 */
    unsigned char leases;       /* the thread will now write a fence there, and markers */
    unsigned char uses_vdso;
    unsigned char needs_approval; /* the thread, the module or the string is not yet approved */
    unsigned char interrupted;    /* this is a signal handler, in the middle of a marker */
};

#endif
