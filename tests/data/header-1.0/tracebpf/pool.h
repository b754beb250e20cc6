/* SPDX-License-Identifier: MIT */
/*
 * Internal to <tracebpf.h>: what a process and a tracer share under --fast, version 1.
 * docs/architecture.md tells how they use it. Binaries keep this layout for good.
 */
#ifndef TRACEBPF_POOL_H
#define TRACEBPF_POOL_H

#define TRACEBPF_FAST_VERSION_ 1U /* in the last argument of tracebpf:fast */

/* A nop this far after that site has a semaphore of its own, which invites the making of a pool. */
#define TRACEBPF_DOOR_OFFSET_ 16U
#define TRACEBPF_INVITATION_OFFSET_ 2U

typedef unsigned long long tracebpf_word_;

/*
 * A process maps its private home, and right after it the pool, which the tracer maps too. The
 * pool's first block is its header. Its last is the letterbox, which forked children do not get.
 */
#define TRACEBPF_HOME_SIZE_ 0x10000U
#define TRACEBPF_BLOCK_SIZE_ 0x10000U
#define TRACEBPF_POOL_SIZE_ 0x2000000U
#define TRACEBPF_LETTERBOX_ 511U
#define TRACEBPF_POOL_MAGIC_ 0x316c6f6f70666274ULL

#define TRACEBPF_LANE_BITS_ 8
#define TRACEBPF_LANE_CHOICES_ 8
#define TRACEBPF_LANES_ ((1 << TRACEBPF_LANE_BITS_) + TRACEBPF_LANE_CHOICES_)
#define TRACEBPF_PASSES_ 256
#define TRACEBPF_RANGES_ 64
#define TRACEBPF_RANGE_SHIFT_ 28
#define TRACEBPF_SMALLEST_PAGE_ 4096U

/* The state of a block. */
#define TRACEBPF_FREE_ 0
#define TRACEBPF_HELD_ 1
#define TRACEBPF_FULL_ 2 /* the tracer's to free */

/* The tracer writes all of this but the states, which both do. */
struct tracebpf_pool_ {
    unsigned generation;     /* never 0; a change ends every lease and approval */
    unsigned uses_vdso;      /* rather than the CPU's counter; times below are on that clock */
    tracebpf_word_ length;   /* of a lease; 0 while no tracer reads the pool */
    tracebpf_word_ deadline; /* for new leases, in case the tracer is stopped */
    tracebpf_word_ beat;     /* rises at intervals longer than a lease */
    tracebpf_word_ unused[4];
    /* Mappings that strings may be read from, up to the first 0: first page, then page count. */
    tracebpf_word_ readable[TRACEBPF_RANGES_];
    /* For each lane: where libc keeps the id from the thread pointer, then the approved id. */
    tracebpf_word_ threads[TRACEBPF_LANES_];
    /* For approved executables and libraries: the ticket, then the bits to put in each head. */
    tracebpf_word_ passes[TRACEBPF_PASSES_];
    unsigned char states[TRACEBPF_LETTERBOX_ + 1];
};

struct tracebpf_letterbox_ {
    tracebpf_word_ magic;
    tracebpf_word_ vdso_clock; /* the address of clock_gettime(), or 0 */
    tracebpf_word_ verdict;    /* the home that the whole process is to use: this, or an older */
    tracebpf_word_ decided;    /* set last */
};

/*
 * The first word of a block is how many of its words are written. Each lease starts with a fence.
 * A record is a head, a time, a value unless it is a begin or an end, and the strings that are
 * present, each padded with NULs to whole words. A string that fills its limit has no NUL.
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

/* tracebpf:fast takes (name, head, value, group, text, knock, version). Kind 0 is no marker. */
struct tracebpf_knock_ {
    tracebpf_word_ home;       /* the one that this module uses, or 0 */
    tracebpf_word_ candidate;  /* one that it has made, and awaits a verdict on */
    tracebpf_word_ invitation; /* if it is about to make system calls: where that semaphore is */
    tracebpf_word_ self;       /* the thread pointer, if the thread has a lane */
    tracebpf_word_ string;     /* one that is not a literal, or 0 */
    unsigned ticket;           /* tells the module from others in the process */
    unsigned short lane;
    unsigned short block, used; /* the lane's block, and how many words of it are written */
    unsigned short next;        /* the block to go on in, which may be the same, or 0 */
    unsigned char leases;       /* the thread will now write a fence there, and markers */
    unsigned char uses_vdso;
    unsigned char lacks;       /* the thread, the module or the string is not yet approved */
    unsigned char interrupted; /* this is a signal handler, in the middle of a marker */
};

#endif
