#include "loader/probes/functions/code.h"

#include "lib/base/array.h"
#include "lib/base/units.h"

#include <capstone/capstone.h>
#include <stdlib.h>

#define MAX_REGION_SIZE (2 * MIB)
#define MAX_DECODED (12 * MIB) /* of one file, which keeps within the time that it is given */
#define NOTRACK 0x3e
#define TWO_BYTES 0x0f00

struct disassembler {
    csh handle;
    cs_insn *decoded;
    uint64_t spent;
};

/* The start of an instruction. */
struct opcode {
    unsigned code;
    bool has_rex, is_short, is_notrack;
    bool is_refused; /* the kernel takes no probe on a segment or lock prefix */
};

/*
 * Ordinary integer, x87 and SSE opcodes. Calls are not among them, as the kernel emulates them
 * without the shadow stack; nor is AVX, some of which it mistakes for jumps.
 */
static const struct {
    unsigned first, last;
} probeable[] = {
    {0x00, 0x05},     {0x08, 0x0d},     {0x10, 0x15},     {0x18, 0x1d},     {0x20, 0x25},
    {0x28, 0x2d},     {0x30, 0x35},     {0x38, 0x3d},     {0x50, 0x5f},     {0x63, 0x63},
    {0x68, 0x6b},     {0x70, 0x81},     {0x83, 0x8b},     {0x8d, 0x8d},     {0x90, 0x90},
    {0x98, 0x99},     {0xa8, 0xa9},     {0xb0, 0xc3},     {0xc6, 0xc7},     {0xc9, 0xc9},
    {0xd0, 0xd3},     {0xd8, 0xdf},     {0xe9, 0xe9},     {0xeb, 0xeb},     {0xf6, 0xf7},
    {0xfe, 0xff},     {0x0f10, 0x0f17}, {0x0f1e, 0x0f1e}, {0x0f28, 0x0f2f}, {0x0f40, 0x0f76},
    {0x0f7e, 0x0f9f}, {0x0faf, 0x0faf}, {0x0fb6, 0x0fb8}, {0x0fbc, 0x0fbf}, {0x0fd1, 0x0ff6},
};

struct disassembler *disassembler_new(void)
{
    struct disassembler *capstone = calloc(1, sizeof *capstone);

    if (capstone && cs_open(CS_ARCH_X86, CS_MODE_64, &capstone->handle) == CS_ERR_OK &&
        cs_option(capstone->handle, CS_OPT_SYNTAX, CS_OPT_SYNTAX_ATT) == CS_ERR_OK &&
        cs_option(capstone->handle, CS_OPT_DETAIL, CS_OPT_ON) == CS_ERR_OK &&
        (capstone->decoded = cs_malloc(capstone->handle)))
        return capstone;
    disassembler_free(capstone);
    return NULL;
}

void disassembler_free(struct disassembler *capstone)
{
    if (capstone && capstone->decoded)
        cs_free(capstone->decoded, 1);
    if (capstone && capstone->handle)
        cs_close(&capstone->handle);
    free(capstone);
}

static struct opcode opcode_of(const cs_insn *decoded)
{
    const uint8_t *byte = decoded->bytes;
    const uint8_t *last = byte + decoded->size - 1;
    struct opcode opcode = {0};

    for (; byte < last && *byte && strchr("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3", *byte);
         byte++) {
        opcode.is_refused |= *byte < 0x40 || *byte == 0xf0;
        opcode.is_short |= *byte == 0x66;
        opcode.is_notrack |= *byte == NOTRACK;
    }
    opcode.has_rex = byte < last && *byte >> 4 == 4;
    byte += opcode.has_rex;
    opcode.code = *byte == TWO_BYTES >> 8 && byte < last ? TWO_BYTES | byte[1] : *byte;
    return opcode;
}

static bool is_conditional(struct opcode opcode)
{
    return opcode.code >> 4 == 0x7 || opcode.code >> 4 == 0xf8;
}

static bool is_probeable(struct opcode opcode, const struct instruction *instruction)
{
    /* With REX, 0x90 is an exchange, which the kernel would skip as a nop. */
    if (opcode.is_refused || instruction->flow == FLOW_CALL ||
        (opcode.code == 0x90 && opcode.has_rex) ||
        (instruction->flow != FLOW_ON && (opcode.is_short || opcode.code == 0xc7)))
        return false;
    for (size_t i = 0; i < COUNT_OF(probeable); i++) {
        if (opcode.code >= probeable[i].first && opcode.code <= probeable[i].last)
            return true;
    }
    return false;
}

/* `summed` is the register that the last instruction added another to, as a switch does. */
static enum flow flow_of_jump(const cs_x86_op *operand, struct opcode opcode, x86_reg summed)
{
    if (operand->type == X86_OP_IMM)
        return FLOW_JUMP;
    if (opcode.is_notrack || (operand->type == X86_OP_REG && operand->reg == summed))
        return FLOW_TABLE;
    return operand->type == X86_OP_MEM && operand->mem.base == X86_REG_RIP ? FLOW_IMPORTED
                                                                           : FLOW_POINTER;
}

static enum flow flow_of(const cs_insn *decoded, struct opcode opcode, x86_reg summed)
{
    switch (decoded->id) {
    case X86_INS_RET:
        return FLOW_RETURN;
    case X86_INS_CALL:
        return FLOW_CALL;
    case X86_INS_JMP:
        return flow_of_jump(decoded->detail->x86.operands, opcode, summed);
    case X86_INS_XBEGIN:
        return FLOW_JUMP;
    case X86_INS_LJMP:
    case X86_INS_LCALL:
        return FLOW_ODD;
    default:
        break;
    }
    if (is_conditional(opcode) || (opcode.code >= 0xe0 && opcode.code <= 0xe3))
        return FLOW_JUMP;
    /* int3, hlt and the undefined instructions */
    if (opcode.code == 0xcc || opcode.code == 0xf4 || opcode.code == 0x0f0b ||
        opcode.code == 0x0fb9 || opcode.code == 0x0fff)
        return FLOW_STOP;
    /* Ports, far returns, and a pair of zero bytes. */
    bool is_odd = opcode.code < TWO_BYTES && opcode.code &&
                  strchr("\x6c\x6d\x6e\x6f\xca\xcb\xcf\xe4\xe5\xe6\xe7\xec\xed\xee\xef\xf1\xfa\xfb",
                         (int)opcode.code);
    return is_odd || (!decoded->bytes[0] && !decoded->bytes[1]) ? FLOW_ODD : FLOW_ON;
}

static enum stack_effect stack_effect_of(const cs_insn *decoded, struct opcode opcode)
{
    const cs_x86 *detail = &decoded->detail->x86;

    if (decoded->id == X86_INS_PUSH)
        return STACK_GROWN;
    for (const cs_x86_op *op = detail->operands; op < detail->operands + detail->op_count; op++) {
        if (op->type == X86_OP_REG && op->reg == X86_REG_RSP && op == detail->operands &&
            decoded->id == X86_INS_MOV)
            continue; /* only copied */
        if (op->type == X86_OP_REG && op->reg == X86_REG_RSP)
            return decoded->id == X86_INS_SUB ? STACK_GROWN : STACK_TOUCHED;
    }
    /* pushf, popf, enter and leave */
    bool moves = decoded->id == X86_INS_POP || opcode.code == 0x9c || opcode.code == 0x9d ||
                 opcode.code == 0xc8 || opcode.code == 0xc9;
    return moves ? STACK_TOUCHED : STACK_KEPT;
}

static uint64_t target_of(const cs_insn *decoded, enum flow flow)
{
    const cs_x86 *detail = &decoded->detail->x86;

    for (const cs_x86_op *op = detail->operands; op < detail->operands + detail->op_count; op++) {
        if (op->type == X86_OP_IMM && (flow == FLOW_JUMP || flow == FLOW_CALL))
            return (uint64_t)op->imm;
        if (op->type == X86_OP_MEM && op->mem.base == X86_REG_RIP)
            return decoded->address + decoded->size + (uint64_t)op->mem.disp;
        if (op->type == X86_OP_MEM && !op->mem.base && op->mem.index && decoded->id != X86_INS_LEA)
            return (uint64_t)op->mem.disp;
    }
    return 0;
}

static struct instruction describe(const cs_insn *decoded, x86_reg *summed)
{
    const cs_x86 *detail = &decoded->detail->x86;
    struct opcode opcode = opcode_of(decoded);
    struct instruction instruction = {.address = decoded->address,
                                      .flow = flow_of(decoded, opcode, *summed),
                                      .stack = stack_effect_of(decoded, opcode),
                                      .is_filler = opcode.code == 0x0f1e || opcode.code == 0x0f1f,
                                      .takes_address = decoded->id == X86_INS_LEA};
    bool sums = decoded->id == X86_INS_ADD && detail->op_count == 2 &&
                detail->operands[0].type == X86_OP_REG && detail->operands[1].type == X86_OP_REG;

    /* loop, jrcxz and xbegin get a condition too, which is never tested as they take no probe. */
    instruction.condition =
        instruction.flow == FLOW_JUMP && decoded->id != X86_INS_JMP ? opcode.code & 15 : ALWAYS;
    instruction.target = target_of(decoded, instruction.flow);
    instruction.probeable = is_probeable(opcode, &instruction);
    *summed = sums ? detail->operands[1].reg : X86_REG_INVALID;
    return instruction;
}

static bool decode_at(struct disassembler *capstone, const struct region *region, uint64_t address)
{
    const uint8_t *bytes = region->bytes + (address - region->extent->start);
    size_t size = region->extent->size - (address - region->extent->start);

    return cs_disasm_iter(capstone->handle, &bytes, &size, &address, capstone->decoded);
}

static const char *sweep(struct disassembler *capstone, struct region *region)
{
    const struct extent *extent = region->extent;
    x86_reg summed = X86_REG_INVALID;

    for (uint64_t done = 0; done < extent->size; done += capstone->decoded->size) {
        if (!decode_at(capstone, region, extent->start + done))
            return "holds data, or an instruction that the disassembler does not know";
        struct instruction *added = ARRAY_PUSH(region->instructions, region->count);
        if (!added)
            return "does not fit in memory";
        *added = describe(capstone->decoded, &summed);
    }
    return NULL;
}

/* An address that is only taken is a label's, unless it follows a call, which may not return. */
static void mark_references(struct region *region)
{
    for (size_t i = 0; i < region->count; i++) {
        const struct instruction *from = &region->instructions[i];
        struct instruction *to = region_around(region, from->target);

        region->has_tables |= from->flow == FLOW_TABLE || from->flow == FLOW_POINTER;
        if (!to)
            continue;
        if (from->flow == FLOW_JUMP)
            to->is_label = true;
        else if (from->flow == FLOW_CALL)
            to->is_data |= to->address != from->target;
        else
            to->is_data |= !from->takes_address || to->address != from->target ||
                           (to > region->instructions && to[-1].flow == FLOW_CALL);
    }
}

static const char *load(struct disassembler *capstone, const struct image *image,
                        struct region *region)
{
    const struct extent *extent = region->extent;
    const GElf_Phdr *segment = image_segment(image, extent->start, extent->size, PF_X);

    if (!segment || segment->p_flags & PF_W)
        return "is not in read-only code";
    if (extent->size > MAX_REGION_SIZE)
        return "is larger than 2 MiB";
    capstone->spent += extent->size;
    if (capstone->spent > MAX_DECODED)
        return "is past the limit of 12 MiB of code for one file";
    region->bytes = malloc(extent->size);
    if (!region->bytes || !image_read(image, extent->start, region->bytes, extent->size))
        return "cannot be read";
    return sweep(capstone, region);
}

struct region *region_decode(struct disassembler *capstone, const struct image *image,
                             const struct extent *extent)
{
    struct region *region = calloc(1, sizeof *region);

    if (!region)
        return NULL;
    region->extent = extent;
    region->problem = load(capstone, image, region);
    if (region->problem)
        region->count = 0;
    mark_references(region);
    return region;
}

void region_free(struct region *region)
{
    if (region) {
        free(region->bytes);
        free(region->instructions);
    }
    free(region);
}

struct instruction *region_around(const struct region *region, uint64_t address)
{
    size_t low = 0;

    if (!region->count || address - region->extent->start >= region->extent->size)
        return NULL;
    for (size_t high = region->count; high - low > 1;) {
        size_t middle = (low + high) / 2;

        *(region->instructions[middle].address <= address ? &low : &high) = middle;
    }
    return &region->instructions[low];
}

struct operand region_pointer(struct disassembler *capstone, const struct region *region,
                              const struct instruction *jump)
{
    char argument[sizeof "8@" + sizeof capstone->decoded->op_str] = "8@";
    char *end = argument + strlen(argument);

    if (!decode_at(capstone, region, jump->address))
        return (struct operand){.mode = OPERAND_NONE};
    for (const char *letter = capstone->decoded->op_str; *letter; letter++) {
        if (*letter != '*' && *letter != ' ')
            *end++ = *letter;
    }
    return operand_parse(argument, EM_X86_64);
}
