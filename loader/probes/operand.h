/* The argument of a USDT note, such as 8@%rdi, 8@-24(%rbp), 8@name(%rip) or 8@[sp, 16]. */
#pragma once

#include "bpf/record.h"
#include "lib/base/text.h"

struct operand {
    enum operand_mode mode;
    uint8_t base, index; /* words of struct pt_regs, or NO_REGISTER */
    uint8_t shift;
    uint8_t size; /* 1, 2, 4 or 8 */
    bool is_signed, is_real;
    bool pc_relative;   /* base is the program counter, and offset an address in the file */
    int64_t offset;     /* to which the symbol's address is still to be added */
    struct text symbol; /* points into the parsed string */
};

/* Parses the first argument for an ELF machine. Its mode is OPERAND_NONE if that fails. */
struct operand operand_parse(const char *arguments, unsigned machine);

/* Returns the arguments after the first. */
const char *operand_skip(const char *arguments);
