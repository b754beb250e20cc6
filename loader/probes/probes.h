/* The probe sites of one file, checked so that attaching to them cannot harm it. */
#pragma once

#include "loader/probes/markers.h"
#include "loader/probes/operand.h"
#include "loader/probes/usdt.h"

#include <sys/types.h>

#define MAX_SITES 32768

enum probe {
    PROBE_BEGIN,
    PROBE_END,
    PROBE_EVENT,
    PROBE_FAST, /* takes the place of the others under --fast */
    PROBE_COUNT,
};

extern const char *const probe_names[PROBE_COUNT];

struct site {
    uint64_t offset; /* in the file; first, to be sorted by */
    enum probe probe;
    unsigned version; /* of our header's ABI; 0 if it was written with <sys/sdt.h> */
    bool long_nop;    /* a 10-byte nop, which the kernel can optimise, follows the 1-byte one */

    uint64_t semaphore;  /* in the file, or 0 */
    struct operand name; /* where a stock begin has its name; if pc_relative, from the site */
};

struct probes {
    struct site *sites; /* by rising offset */
    size_t count;
    struct usdt_probes usdt; /* those of other providers, and of --function */
    struct source_sites markers;
    size_t rejected;
    const char *rejection;      /* for the first rejected note; completes "the note ..." */
    size_t nameless;            /* stock begins whose argument we cannot read */
    bool has_fast;              /* a tracebpf:fast of a version that we trust */
    struct site setup_probe;    /* attaching there raises the setup semaphore of --fast */
    bool shares_semaphore_page; /* it is mapped twice, so the kernel may raise the wrong copy */
    bool needs_real_cpu;        /* some would fire under valgrind, which takes them for crashes */
    bool may_be_copied;         /* some are in code that the program may copy as it starts */
    const char *problem; /* why the file could not be read at all; completes "the file ..." */
};

/*
 * `rules` says which sites of other providers are wanted, and may be NULL. `task` is a thread that
 * maps the file, in whose root a debug file may be, or 0.
 */
void probes_read(struct probes *probes, int fd, const struct rules *rules, pid_t task);
/* Tells the user what will not be traced, and why. */
void probes_warn(const struct probes *probes, const char *path);
void probes_free(struct probes *probes);
