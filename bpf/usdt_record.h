/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the program for other providers' probes shares with the loader. */
#ifndef BPF_USDT_RECORD_H
#define BPF_USDT_RECORD_H

#include "bpf/record.h"

#define RECORD_PROBE_HIT 176 /* clear of record_kind and sched_record_kind */
#define MAX_USDT_SPECS 4096
#define MAX_FIELDS 8
#define MAX_STRING_FIELDS 4
#define STRING_CAPACITY 1025 /* a byte more than is kept, to tell a cut string, and a NUL */

/* Where an integer argument is at one probe site. */
struct arg_location {
    __s64 offset;
    __u8 mode, base, index, shift; /* as in a site_cookie */
    __u8 size;
    __u8 is_signed;
};

enum arg_kind {
    ARG_NOTHING,
    ARG_NUMBER,
    ARG_STRING,
    ARG_COUNTED, /* a string with a length instead of a NUL */
};

struct arg_spec {
    struct arg_location value, length;
    __u8 kind;
};

/* What to read at a site. The first USDT spec is empty. */
struct usdt_spec {
    struct arg_spec args[MAX_FIELDS];
    __u8 count;
    __u8 has_strings;
};

union usdt_cookie {
    __u64 bits;
    struct {
        __u64 common : 14; /* the module, wide and adopt of a site_cookie */
        __u64 hot : 1;     /* the process has no other link to this site, be it wide or not */
        __u64 keyed : 1;
        __u64 silent : 1; /* attached only to raise its semaphore */
        __u64 usdt_spec : 15;
        __u64 site : 23;
        __u64 is_stepped : 1;
        __u64 generation : 8;
    };
};

/* Cut after the values in use, unless the strings follow, back to back and without NULs. */
struct probe_hit_record {
    struct marker_record head; /* its value is the stack pointer */
    __u32 site;
    __u16 unreadable, null; /* a bit for each field */
    __u32 cost;
    __u32 is_seen_from_exec; /* as in struct thread_record */
    __u64 readings[READING_COUNT];
    __u64 values[MAX_FIELDS]; /* for a string, its size */
};

#endif
