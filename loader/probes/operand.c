#include "loader/probes/operand.h"

#include "lib/base/units.h"

#include <ctype.h>
#include <elf.h>
#include <stdlib.h>

#define X86_PC 16
#define X86_SP 19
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

/* Takes a name for the low `width` bytes of a register, or for more of it. */
static bool take_x86_register(const char **cursor, uint8_t *word, unsigned width)
{
    static const char *const names[][4] = {
        {"r15", "r15d", "r15w", "r15b"},
        {"r14", "r14d", "r14w", "r14b"},
        {"r13", "r13d", "r13w", "r13b"},
        {"r12", "r12d", "r12w", "r12b"},
        {"rbp", "ebp", "bp", "bpl"},
        {"rbx", "ebx", "bx", "bl"},
        {"r11", "r11d", "r11w", "r11b"},
        {"r10", "r10d", "r10w", "r10b"},
        {"r9", "r9d", "r9w", "r9b"},
        {"r8", "r8d", "r8w", "r8b"},
        {"rax", "eax", "ax", "al"},
        {"rcx", "ecx", "cx", "cl"},
        {"rdx", "edx", "dx", "dl"},
        {"rsi", "esi", "si", "sil"},
        {"rdi", "edi", "di", "dil"},
        [X86_PC] = {"rip"},
        [X86_SP] = {"rsp", "esp", "sp", "spl"},
    };

    if (**cursor != '%')
        return false;
    struct text name = {*cursor + 1, strspn(*cursor + 1, SYMBOL_CHARACTERS)};
    for (size_t i = 0; name.size && i < COUNT_OF(names); i++) {
        for (size_t part = 0; part < COUNT_OF(names[0]) && 8U >> part >= width; part++) {
            if (text_equal(name, text_of(names[i][part]))) {
                *cursor = name.data + name.size;
                *word = (uint8_t)i;
                return true;
            }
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

    if (!take_x86_register(cursor, &operand->index, 8) ||
        (take(cursor, ",") && !take_number(cursor, &scale)))
        return false;
    while (operand->shift < 3 && scale != 1 << operand->shift)
        operand->shift++;
    return scale == 1 << operand->shift;
}

static bool parse_x86(const char **cursor, struct operand *operand)
{
    operand->mode = OPERAND_VALUE;
    if (take_x86_register(cursor, &operand->base, operand->size))
        return true;
    if (take(cursor, "$"))
        return take_displacement(cursor, operand);
    operand->mode = OPERAND_MEMORY;
    if (!take_displacement(cursor, operand))
        return false;
    if (!take(cursor, "("))
        return operand->symbol.size || operand->offset;
    take_x86_register(cursor, &operand->base, 8);
    if (take(cursor, ",") && !take_index(cursor, operand))
        return false;
    operand->pc_relative = operand->base == X86_PC;
    return take(cursor, ")") && (!operand->pc_relative || operand->symbol.size);
}

static bool take_arm_register(const char **cursor, uint8_t *word, unsigned width)
{
    int64_t number = ARM_SP;

    if (!take(cursor, "sp") && !((take(cursor, "x") || (width < 8 && take(cursor, "w"))) &&
                                 take_number(cursor, &number) && number >= 0 && number < ARM_SP))
        return false;
    *word = (uint8_t)number;
    return true;
}

static bool parse_arm(const char **cursor, struct operand *operand)
{
    operand->mode = take(cursor, "[") ? OPERAND_MEMORY : OPERAND_VALUE;
    if (operand->mode == OPERAND_VALUE && take_number(cursor, &operand->offset))
        return true;
    if (!take_arm_register(cursor, &operand->base,
                           operand->mode == OPERAND_VALUE ? operand->size : 8))
        return false;
    if (operand->mode == OPERAND_VALUE)
        return true;
    if (take(cursor, ", ")) {
        take(cursor, "#");
        if (!take_number(cursor, &operand->offset) &&
            !take_arm_register(cursor, &operand->index, 8))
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

    if (!take_number(&cursor, &size))
        return none;
    operand.is_real = take(&cursor, "f");
    operand.is_signed = size < 0 && !operand.is_real;
    size = size < 0 ? -size : size;
    /* Any other size is that of an array, from which a pointer has decayed. */
    operand.size = size == 1 || size == 2 || size == 4 ? (uint8_t)size : 8;
    if (!take(&cursor, "@") || (operand.is_real && size != 4 && size != 8))
        return none;
    bool parsed = (machine == EM_AARCH64 ? parse_arm : parse_x86)(&cursor, &operand);
    return parsed && (*cursor == ' ' || *cursor == 0) ? operand : none;
}

const char *operand_skip(const char *arguments)
{
    bool in_brackets = false;

    for (; *arguments && (in_brackets || *arguments != ' '); arguments++)
        in_brackets = *arguments == '[' || (in_brackets && *arguments != ']');
    return arguments + strspn(arguments, " ");
}
