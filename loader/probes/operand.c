#include "loader/probes/operand.h"

#include "lib/base/units.h"

#include <ctype.h>
#include <elf.h>
#include <stdlib.h>

#define X86_PC 16
#define ARM_SP 31
#define SYMBOL_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.$"

static bool take(const char **cursor, const char *expected)
{
    size_t size = strlen(expected);

    if (strncmp(*cursor, expected, size) != 0)
        return false;
    *cursor += size;
    return true;
}

static bool take_number(const char **cursor, int64_t *number)
{
    const char *digits = *cursor + (**cursor == '-' || **cursor == '+');
    char *end;

    if (!isdigit((unsigned char)*digits))
        return false;
    int64_t value = strtoll(*cursor, &end, 0);
    if (value < INT32_MIN || value > UINT32_MAX)
        return false;
    *number = value;
    *cursor = end;
    return true;
}

static bool take_x86_register(const char **cursor, uint8_t *word)
{
    static const char *const names[] = {
        "%r15", "%r14", "%r13", "%r12", "%rbp", "%rbx", "%r11", "%r10", "%r9", "%r8",
        "%rax", "%rcx", "%rdx", "%rsi", "%rdi", NULL,   "%rip", NULL,   NULL,  "%rsp",
    };

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (names[i] && take(cursor, names[i])) {
            *word = (uint8_t)i;
            return true;
        }
    }
    return false;
}

/* Any of "", N, symbol, N+symbol and symbol+N. */
static bool take_displacement(const char **cursor, struct operand *operand)
{
    bool has_number = take_number(cursor, &operand->offset);

    if (has_number && !take(cursor, "+"))
        return true;
    if (isdigit((unsigned char)**cursor))
        return false;
    operand->symbol = (struct text){*cursor, strspn(*cursor, SYMBOL_CHARACTERS)};
    *cursor += operand->symbol.size;
    if (!has_number && (**cursor == '+' || **cursor == '-'))
        return take_number(cursor, &operand->offset);
    return true;
}

static bool take_index(const char **cursor, struct operand *operand)
{
    int64_t scale = 1;

    if (!take_x86_register(cursor, &operand->index) ||
        (take(cursor, ",") && !take_number(cursor, &scale)))
        return false;
    while (operand->shift < 3 && scale != 1 << operand->shift)
        operand->shift++;
    return scale == 1 << operand->shift;
}

static bool parse_x86(const char **cursor, struct operand *operand)
{
    operand->mode = OPERAND_VALUE;
    if (take_x86_register(cursor, &operand->base))
        return true;
    if (take(cursor, "$"))
        return take_displacement(cursor, operand);
    operand->mode = OPERAND_MEMORY;
    if (!take_displacement(cursor, operand))
        return false;
    if (!take(cursor, "("))
        return operand->symbol.size || operand->offset;
    take_x86_register(cursor, &operand->base);
    if (take(cursor, ",") && !take_index(cursor, operand))
        return false;
    operand->pc_relative = operand->base == X86_PC;
    return take(cursor, ")") && (!operand->pc_relative || operand->symbol.size);
}

static bool take_arm_register(const char **cursor, uint8_t *word)
{
    int64_t number = ARM_SP;

    if (!take(cursor, "sp") &&
        !(take(cursor, "x") && take_number(cursor, &number) && number >= 0 && number < ARM_SP))
        return false;
    *word = (uint8_t)number;
    return true;
}

static bool parse_arm(const char **cursor, struct operand *operand)
{
    operand->mode = take(cursor, "[") ? OPERAND_MEMORY : OPERAND_VALUE;
    if (operand->mode == OPERAND_VALUE && take_number(cursor, &operand->offset))
        return true;
    if (!take_arm_register(cursor, &operand->base))
        return false;
    if (operand->mode == OPERAND_VALUE)
        return true;
    if (take(cursor, ", ")) {
        take(cursor, "#");
        if (!take_number(cursor, &operand->offset) && !take_arm_register(cursor, &operand->index))
            return false;
    }
    return take(cursor, "]");
}

struct operand operand_parse(const char *arguments, unsigned machine)
{
    const struct operand none = {.base = NO_REGISTER, .index = NO_REGISTER};
    struct operand operand = none;
    const char *cursor = arguments;
    int64_t size;

    /* The size is that of the array when a name decays from one, so it tells nothing. */
    if (!take_number(&cursor, &size) || !take(&cursor, "@"))
        return none;
    bool parsed = (machine == EM_AARCH64 ? parse_arm : parse_x86)(&cursor, &operand);
    return parsed && (*cursor == ' ' || *cursor == 0) ? operand : none;
}
