/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the program for other providers' probes shares with the loader. */
#ifndef BPF_FIRING_H
#define BPF_FIRING_H

#include "bpf/record.h"

#define RECORD_FIRING 176 /* clear of record_kind and sched_record_kind */
#define MAX_LAYOUTS 4096
#define MAX_FIELDS 8
#define MAX_STRING_FIELDS 4
#define STRING_ROOM 1025 /* a byte more than is kept, to tell a cut string, and a NUL */

/* Where an integer is at one site. */
struct place {
    __s64 offset;
    __u8 mode, base, index, shift; /* as in a site_cookie */
    __u8 size;
    __u8 is_signed;
};

enum fetch_kind {
    FETCH_NOTHING,
    FETCH_NUMBER,
    FETCH_STRING,
    FETCH_COUNTED, /* a string with a length instead of a NUL */
};

struct fetch {
    struct place value, length;
    __u8 kind;
};

/* What to read at a site. The first layout is empty. */
struct layout {
    struct fetch fetches[MAX_FIELDS];
    __u8 count;
    __u8 has_strings;
};

union foreign_cookie {
    __u64 bits;
    struct {
        __u64 common : 14; /* the module, wide and adopt of a site_cookie */
        __u64 hot : 1;     /* the process has no other link to this site, be it wide or not */
        __u64 keyed : 1;
        __u64 silent : 1; /* attached only to raise its semaphore */
        __u64 layout : 15;
        __u64 site : 32;
    };
};

/* Cut after the values in use, unless the strings follow, back to back and without NULs. */
struct firing_record {
    struct marker_record head; /* its value is the stack pointer */
    __u32 site;
    __u16 unreadable, null; /* a bit for each field */
    __u64 readings[READING_COUNT];
    __u64 values[MAX_FIELDS]; /* for a string, its size */
};

#endif
