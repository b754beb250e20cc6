/* What libdw's dwfl knows of an address in a file. This runs only in the helper. */
#ifndef LOADER_SYMBOLS_LOOKUP_H
#define LOADER_SYMBOLS_LOOKUP_H

#include "loader/symbols/helper.h"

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
    uint64_t is_signal; /* so the caller was interrupted, and its address is exact */
    uint64_t function;  /* where the symbol starts */
};

helper_job lookup_address;

#endif
