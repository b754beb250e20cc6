/* What the files behind --function share. Each calls only those that are listed before it. */
#pragma once

#include "loader/probes/operand.h"
#include "loader/probes/specs/rules.h"
#include "loader/probes/usdt.h"
#include "loader/symbols/image.h"

/* extents.c: where a file's pieces of code lie, by its unwind tables or its symbols. */
/* A function, or a part that the compiler has moved out of one. */
struct extent {
    uint64_t start, size;
    uint64_t handlers;     /* the address of its exception table, or 0 */
    bool unwinds;          /* it is from the unwind tables, so certainly code */
    struct region *region; /* once it has been decoded */
};

/* Starts zeroed. */
struct extents {
    struct extent *items;
    size_t count;
};

void extents_add(struct extents *extents, struct extent extent);
/* Has the helper read the unwind tables, and fails if that does. */
bool extents_add_unwound(struct extents *extents, const struct image *image);
void extents_sort(struct extents *extents);
/* Once they are sorted. NULL if none holds the address. */
struct extent *extents_find(const struct extents *extents, uint64_t address);

/* Calls `visit` with each address at which an exception can resume it. */
void extent_each_handler(const struct extent *extent, const struct image *image,
                         void (*visit)(void *context, uint64_t address), void *context);

/* matches.c: the functions of one file that --function names. */
#define MAX_MATCHES 1000

struct match {
    uint64_t address;
    uint64_t patterns;       /* a bit for each that it matches */
    const char *problem;     /* completes "it ..." */
    const struct rule *rule; /* the spec that asks for it, or NULL */
    bool is_from_debug_file;
    char name[NAME_MAX_BYTES + 1];
};

/* Starts zeroed. */
struct matches {
    struct match *items; /* one for each address */
    size_t count;
    bool too_many;
};

/* `file` is the last part of its path. Also gives the extents of its own function symbols. */
void matches_find(struct matches *matches, struct extents *symbols, const struct image *image,
                  struct patterns *patterns, const char *file, pid_t task);

/* Adds the function of a call() spec, if the file has it. */
void matches_add_call(struct matches *matches, const struct image *image, const struct rule *rule);

/* region.c: one extent of x86-64 code, decoded from its first byte to its last. */
/* Where control goes after an instruction. */
enum flow {
    FLOW_ON,
    FLOW_CALL,
    FLOW_STOP,
    FLOW_RETURN,
    FLOW_JUMP,     /* to `target`, or on if its condition fails */
    FLOW_TABLE,    /* through a switch statement's table */
    FLOW_POINTER,  /* to an address in a register or in memory */
    FLOW_IMPORTED, /* through a fixed slot, as in a PLT */
    FLOW_ODD,      /* no program does this, so it must be data */
};

enum stack_effect {
    STACK_KEPT,
    STACK_GROWN,
    STACK_TOUCHED
};

struct instruction {
    uint64_t address;
    uint64_t target; /* of a jump or call; else a fixed address that it uses; or 0 */
    uint8_t flow, condition, stack;
    bool probeable;     /* every kernel runs it right under a uprobe */
    bool is_filler;     /* endbr64, or a long nop */
    bool takes_address; /* of `target`, without reading there */
    bool is_label;      /* a jump in the region goes here */
    bool is_data;       /* the region reads it, or may */

    /* Notes of the walks. */
    bool leads_in; /* from a traced function's address up to its entry probe */
    uint8_t roles;
    uint32_t visit;
    const char *name;
};

struct region {
    const struct extent *extent;
    const char *problem; /* completes "it ..."; if set, there are no instructions */
    bool has_tables;
    uint32_t visit;
    uint8_t *bytes;
    struct instruction *instructions;
    size_t count;
};

/* NULL if that fails. */
struct disassembler *disassembler_new(void);
void disassembler_free(struct disassembler *capstone);

/* NULL only for lack of memory. */
struct region *region_decode(struct disassembler *capstone, const struct image *image,
                             const struct extent *extent);
void region_free(struct region *region);

/* The instruction whose bytes include the address, or NULL. */
struct instruction *region_around(const struct region *region, uint64_t address);

static inline uint8_t region_byte(const struct region *region, const struct instruction *at)
{
    return region->bytes[at->address - region->extent->start];
}

/* Where a FLOW_POINTER gets its target. The mode is OPERAND_NONE if we cannot read that. */
struct operand region_pointer(struct disassembler *capstone, const struct region *region,
                              const struct instruction *jump);

/* walk.c: finds the instructions at which functions start and end, by following their code. */
/* One file's code. Starts zeroed, but for `image` and the unsorted `symbols`. */
struct code {
    const struct image *image;
    struct extents symbols, unwound;
    Elf_Data *relocations;
    struct disassembler *capstone;
    uint32_t walks;
    uint64_t steps;
};

bool code_open(struct code *code);
void code_close(struct code *code);

/* By the file's own unwind tables or symbols. */
bool code_starts_function(const struct code *code, uint64_t address);

/*
 * Call the first for every function, and then the second, which gives roles and names to its
 * instructions. Both return NULL, or why it cannot be traced, which completes "it ...".
 */
const char *code_expect(struct code *code, uint64_t address);
const char *code_walk(struct code *code, uint64_t address, const char *name);
