/* tbpf-symbols: an unprivileged process that runs libdw and the demanglers on hostile bytes. */
#pragma once

#include "lib/base/text.h"

#include <stdio.h>
#include <sys/types.h>

#define HELPER_NAME "tbpf-symbols"
#define HELPER_FDS 3          /* in one request */
#define MAX_HELPER_FILES 1024 /* whose descriptors it can keep */

/* Starts zeroed. The process starts with the first request, and dies with that request's thread. */
struct helper {
    pid_t pid;
    int socket;
    char *reply; /* the last one, and a NUL after it; as untrusted as the files */
    size_t reply_size;
};

/* Runs in the helper. It must dup() any descriptor that it keeps. */
typedef void helper_job(struct text request, const int fds[HELPER_FDS], FILE *reply);

/* An unused descriptor is -1. Returns 0, or stops the helper and returns a negative errno. */
int helper_run(struct helper *helper, helper_job *job, struct text request,
               const int fds[HELPER_FDS], uint64_t deadline);
void helper_stop(struct helper *helper);
/* Completes "tbpf-symbols ...". */
const char *helper_failure(int error);

/* The program's main function when it is started as HELPER_NAME. */
int helper_main(void);

/* lookup.c: what libdw's dwfl knows of an address in a file. This runs only in the helper. */
/* The descriptors of a request. */
enum {
    FILE_BINARY,
    FILE_DEBUG,
    FILE_SHARED
};

struct lookup_request {
    uint64_t binary;  /* any number that tells it from the others */
    uint64_t address; /* as the file has it */
    uint64_t wants_dwarf;
};

/* The CFA is the caller's stack pointer. */
enum rule_base {
    BASE_UNKNOWN,
    BASE_SP,
    BASE_FP,
    BASE_LINK,
    BASE_CFA
};

/* A register of the caller is base + offset, or is stored at that address. */
struct register_rule {
    uint32_t base, is_stored;
    uint64_t offset;
};

/* Followed by C strings: the functions inlined there, innermost first, then the symbol or "". */
struct lookup_reply {
    struct register_rule cfa, fp, pc;
    uint64_t is_signal;   /* so the caller was interrupted, and its address is exact */
    uint64_t start, size; /* of the symbol */
};

helper_job lookup_address;
