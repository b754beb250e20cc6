/*
 * Return probes overwrite return addresses, which breaks exceptions, coroutines and more, so we
 * probe the instructions by which a function is left. A breakpoint anywhere but on the first byte
 * of an instruction would corrupt the program. We take only those that two methods agree on:
 * decoding the function from end to end, and following its jumps, tables and exception handlers.
 *
 * Jumps into other functions are followed too, which covers tail calls and cold parts alike. An
 * exit that is missed costs a flagged span, and one too many is told apart by the stack pointer.
 */
#include "loader/probes/functions/code.h"

#include "lib/base/array.h"

#include <stdlib.h>

#define MAX_REGIONS 32 /* that one function leads through */
#define MAX_STEPS 20000000
#define MAX_TABLE_ENTRIES 4096
#define TABLE_STEP 32 /* what reading an entry costs, in steps */
#define LOCK_PREFIX 0xf0

struct place_in_code {
    struct region *region;
    struct instruction *instruction;
    uint8_t role;
};

struct places {
    struct place_in_code *items;
    size_t count;
};

struct code_walk {
    struct code *code;
    bool follows; /* jumps out of the first region */
    unsigned regions;
    struct places pending, exits;
    const char *problem;
};

bool code_open(struct code *code)
{
    GElf_Shdr header;

    if (!extents_add_unwound(&code->unwound, code->image))
        return false;
    extents_sort(&code->unwound);
    extents_sort(&code->symbols);
    code->relocations = image_data(image_section(code->image, NULL, ".rela.dyn", &header));
    code->capstone = disassembler_new();
    return code->capstone != NULL;
}

static void free_extents(struct extents *extents)
{
    for (size_t i = 0; i < extents->count; i++)
        region_free(extents->items[i].region);
    free(extents->items);
}

void code_close(struct code *code)
{
    free_extents(&code->unwound);
    free_extents(&code->symbols);
    disassembler_free(code->capstone);
}

static struct extent *extent_at(const struct code *code, uint64_t address)
{
    struct extent *extent = extents_find(&code->unwound, address);

    return extent ? extent : extents_find(&code->symbols, address);
}

bool code_starts_function(const struct code *code, uint64_t address)
{
    const struct extent *unwound = extents_find(&code->unwound, address);
    const struct extent *symbol = extents_find(&code->symbols, address);

    return (unwound && unwound->start == address) || (symbol && symbol->start == address);
}

/* The instruction is NULL unless one starts exactly there. */
static struct place_in_code locate(struct code *code, uint64_t address)
{
    struct extent *extent = extent_at(code, address);

    if (extent && !extent->region)
        extent->region = region_decode(code->capstone, code->image, extent);
    struct region *region = extent ? extent->region : NULL;
    struct instruction *around = region ? region_around(region, address) : NULL;
    return (struct place_in_code){region, around && around->address == address ? around : NULL, 0};
}

static struct instruction *next_in(const struct region *region, struct instruction *instruction)
{
    return instruction + 1 < region->instructions + region->count ? instruction + 1 : NULL;
}

static void add(struct code_walk *walk, struct places *places, struct place_in_code place)
{
    struct place_in_code *added = ARRAY_PUSH(places->items, places->count);

    if (added)
        *added = place;
    else
        walk->problem = "does not fit in memory";
}

static void reach(struct code_walk *walk, struct region *region, struct instruction *instruction)
{
    if (!instruction || instruction->visit == walk->code->walks)
        return;
    instruction->visit = walk->code->walks;
    add(walk, &walk->pending, (struct place_in_code){region, instruction, 0});
}

static void add_exit(struct code_walk *walk, struct place_in_code place, enum call_role role)
{
    place.role = role;
    if (!place.instruction->probeable)
        walk->problem = "ends with an instruction that the kernel cannot probe";
    add(walk, &walk->exits, place);
}

static void reach_handler(void *context, uint64_t address)
{
    struct code_walk *walk = context;
    struct place_in_code place = locate(walk->code, address);

    walk->code->steps++;
    if (!place.instruction)
        walk->problem = "has an exception handler in the middle of an instruction";
    reach(walk, place.region, place.instruction);
}

static void enter_region(struct code_walk *walk, struct region *region)
{
    if (region->visit == walk->code->walks)
        return;
    region->visit = walk->code->walks;
    if (++walk->regions > MAX_REGIONS)
        walk->problem = "leads through too many others";
    extent_each_handler(region->extent, walk->code->image, reach_handler, walk);
}

/* lld leaves a pointer as 0 in the file. Its relative relocations come first, and in order. */
static uint64_t relocated(const struct code *code, uint64_t address)
{
    GElf_Rela entry;

    for (size_t low = 0, high = code->relocations ? code->relocations->d_size / sizeof entry : 0;
         low < high;) {
        size_t middle = (low + high) / 2;
        bool is_relative = gelf_getrela(code->relocations, (int)middle, &entry) &&
                           GELF_R_TYPE(entry.r_info) == R_X86_64_RELATIVE;

        if (is_relative && entry.r_offset == address)
            return (uint64_t)entry.r_addend;
        if (is_relative && entry.r_offset < address)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

/* Any address that the code uses may be a table's, so only what lands on our own code counts. */
static void reach_table(struct code_walk *walk, uint64_t table, size_t entry_size)
{
    struct code *code = walk->code;

    for (uint64_t i = 0; i < MAX_TABLE_ENTRIES; i++) {
        uint64_t target = 0;

        code->steps += TABLE_STEP;
        if (!image_read(code->image, table + i * entry_size, &target, entry_size))
            return;
        if (entry_size == sizeof(int32_t))
            target = table + (uint64_t)(int32_t)target;
        else if (!target)
            target = relocated(code, table + i * entry_size);
        const struct extent *extent = extent_at(code, target);
        if (!extent)
            return;
        if (!extent->region || extent->region->visit != code->walks)
            continue;
        struct place_in_code place = locate(code, target);
        if (!place.instruction)
            return;
        reach(walk, place.region, place.instruction);
    }
}

/* Probing a PLT entry would slow everyone who calls through it. */
static bool is_stub(struct place_in_code place)
{
    const struct instruction *first =
        place.instruction->is_filler ? next_in(place.region, place.instruction) : place.instruction;

    return first && first->flow == FLOW_IMPORTED;
}

static void follow_jump(struct code_walk *walk, struct place_in_code from)
{
    uint64_t target = from.instruction->target;
    struct instruction *inside = region_around(from.region, target);
    struct place_in_code to = {from.region, inside, 0};

    /* Old glibc jumps over the lock prefix while a process has one thread. */
    if (inside && inside->address != target &&
        (inside->address + 1 != target || region_byte(from.region, inside) != LOCK_PREFIX))
        walk->problem = "jumps into the middle of an instruction";
    if (!inside && walk->follows)
        to = locate(walk->code, target);
    if (!to.instruction || (!inside && !to.instruction->leads_in && is_stub(to))) {
        add_exit(walk, from, CALL_LEAVE);
        return;
    }
    if (to.instruction->leads_in)
        add_exit(walk, from, CALL_TAIL);
    enter_region(walk, to.region);
    reach(walk, to.region, to.instruction);
}

static bool always_has_frame(const struct region *region)
{
    bool grown = false;

    for (size_t i = 0; i < region->count && region->instructions[i].flow == FLOW_ON; i++) {
        if (region->instructions[i].stack == STACK_TOUCHED)
            return false;
        grown |= region->instructions[i].stack == STACK_GROWN;
    }
    return grown;
}

/* Not while the frame is up. This spares an interpreter a probe on each of its dispatches. */
static bool may_be_tail_call(struct code_walk *walk, struct place_in_code jump)
{
    if (!always_has_frame(jump.region))
        return true;
    for (const struct instruction *at = jump.instruction; at-- > jump.region->instructions;) {
        walk->code->steps++;
        if (at->stack != STACK_KEPT)
            return true;
        if (at->flow != FLOW_ON && at->condition == ALWAYS)
            break;
    }
    return false;
}

static void step(struct code_walk *walk, struct place_in_code place)
{
    struct instruction *instruction = place.instruction;
    enum flow flow = instruction->flow;

    if (flow == FLOW_ODD || instruction->is_data)
        walk->problem = "seems to have data among its instructions";
    if (flow == FLOW_JUMP)
        follow_jump(walk, place);
    else if (flow == FLOW_RETURN)
        add_exit(walk, place, CALL_RETURN);
    else if (flow == FLOW_IMPORTED)
        add_exit(walk, place, CALL_LEAVE);
    else if (flow == FLOW_POINTER && may_be_tail_call(walk, place))
        add_exit(walk, place, CALL_SWITCH);

    bool may_use_table = flow == FLOW_ON || flow == FLOW_TABLE || flow == FLOW_POINTER;
    if (place.region->has_tables && may_use_table && instruction->target) {
        reach_table(walk, instruction->target, sizeof(int32_t));
        reach_table(walk, instruction->target, sizeof(uint64_t));
    }
    if (flow == FLOW_ON || flow == FLOW_CALL || instruction->condition != ALWAYS)
        reach(walk, place.region, next_in(place.region, instruction));
}

static void run(struct code_walk *walk, struct place_in_code start)
{
    walk->code->walks++;
    walk->regions = 0;
    walk->pending.count = walk->exits.count = 0;
    walk->problem = NULL;
    enter_region(walk, start.region);
    reach(walk, start.region, start.instruction);
    while (walk->pending.count && !walk->problem) {
        step(walk, walk->pending.items[--walk->pending.count]);
        if (++walk->code->steps > MAX_STEPS)
            walk->problem = "is past the limit on the code to follow in one file";
    }
    if (!walk->problem && !walk->exits.count && !start.region->extent->unwinds)
        walk->problem = "has neither a way out nor unwind tables, so may be data";
}

/* The first instruction that takes a probe, while the stack is still as the call left it. */
static struct instruction *find_entry(struct place_in_code start)
{
    for (struct instruction *at = start.instruction, *next; at; at = next) {
        next = at->flow == FLOW_ON && at->stack == STACK_KEPT ? next_in(start.region, at) : NULL;
        /* The kernel has to single-step a filler, whereas it emulates the push that follows. */
        if (at->probeable && !(at->is_filler && next && next->probeable && !next->is_label))
            return at;
    }
    return NULL;
}

const char *code_expect(struct code *code, uint64_t address)
{
    struct place_in_code start = locate(code, address);

    if (!start.region)
        return "has neither a size nor unwind tables";
    if (!start.instruction)
        return start.region->problem ? start.region->problem
                                     : "starts in the middle of an instruction";
    struct instruction *entry = find_entry(start);
    for (struct instruction *at = start.instruction; entry && at <= entry; at++)
        at->leads_in = true;
    return entry ? NULL : "starts with an instruction that is not safe to probe";
}

const char *code_walk(struct code *code, uint64_t address, const char *name)
{
    struct place_in_code start = locate(code, address);
    struct instruction *entry = start.region ? find_entry(start) : NULL;
    struct code_walk walk = {.code = code, .follows = true};

    if (!entry)
        return code_expect(code, address);
    run(&walk, start);
    /* The trouble may lie in another function, in which case the span ends at the jump to it. */
    if (walk.problem && walk.regions > 1) {
        walk.follows = false;
        run(&walk, start);
    }
    if (!walk.problem) {
        for (size_t i = 0; i < walk.exits.count; i++) {
            struct place_in_code exit = walk.exits.items[i];

            exit.instruction->roles |= exit.role;
            if (exit.region == start.region && !exit.instruction->name)
                exit.instruction->name = name;
        }
        entry->roles |= CALL_ENTER;
        entry->name = name;
    }
    free(walk.pending.items);
    free(walk.exits.items);
    return walk.problem;
}
