/* One extent of x86-64 code, decoded from its first byte to its last. */
#ifndef LOADER_PROBES_FUNCTIONS_REGION_H
#define LOADER_PROBES_FUNCTIONS_REGION_H

#include "loader/probes/functions/extents.h"
#include "loader/probes/functions/site.h"
#include "loader/probes/operand.h"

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
struct decoder *decoder_new(void);
void decoder_free(struct decoder *decoder);

/* NULL only for lack of memory. */
struct region *region_decode(struct decoder *decoder, const struct image *image,
                             const struct extent *extent);
void region_free(struct region *region);

/* The instruction whose bytes include the address, or NULL. */
struct instruction *region_around(const struct region *region, uint64_t address);

static inline uint8_t region_byte(const struct region *region, const struct instruction *at)
{
    return region->bytes[at->address - region->extent->start];
}

/* Where a FLOW_POINTER gets its target. The mode is OPERAND_NONE if we cannot read that. */
struct operand region_pointer(struct decoder *decoder, const struct region *region,
                              const struct instruction *jump);

#endif
