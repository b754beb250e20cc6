#include "loader/probes/operand.h"
#include "tests/unit/support/test.h"

#include <elf.h>

/* Words of struct pt_regs. */
enum {
    R15 = 0,
    RBP = 4,
    R8 = 9,
    RAX = 10,
    RDX = 12,
    RDI = 14,
    RIP = 16,
    RSP = 19,
    SP = 31,
    NONE = NO_REGISTER
};

struct example {
    const char *text;
    enum operand_mode mode;
    uint8_t base, index, shift;
    int64_t offset;
    const char *symbol;
};

static void check(const struct example *example, unsigned machine)
{
    struct operand got = operand_parse(example->text, machine);

    if (got.mode != example->mode || got.base != example->base || got.index != example->index ||
        got.shift != example->shift || got.offset != example->offset ||
        !text_equal(got.symbol, text_of(example->symbol)) ||
        got.pc_relative != (machine == EM_X86_64 && example->base == RIP))
        fail_msg("misread \"%s\"", example->text);
}

static void check_rejected(const char *text, unsigned machine)
{
    check(&(struct example){text, OPERAND_NONE, NONE, NONE, 0, 0, NULL}, machine);
}

TEST(parses_x86_64)
{
    const struct example examples[] = {
        {"8@%rdi", OPERAND_VALUE, RDI, NONE, 0, 0, NULL},
        {"-8@%r8 4@%esi", OPERAND_VALUE, R8, NONE, 0, 0, NULL},
        {"6@%r15", OPERAND_VALUE, R15, NONE, 0, 0, NULL},
        {"8@$4202500", OPERAND_VALUE, NONE, NONE, 0, 4202500, NULL},
        {"8@$.L.str", OPERAND_VALUE, NONE, NONE, 0, 0, ".L.str"},
        {"8@(%rsp)", OPERAND_MEMORY, RSP, NONE, 0, 0, NULL},
        {"8@-24(%rbp)", OPERAND_MEMORY, RBP, NONE, 0, -24, NULL},
        {"8@0x10(%rax,%rdx)", OPERAND_MEMORY, RAX, RDX, 0, 16, NULL},
        {"8@names(,%rax,8)", OPERAND_MEMORY, NONE, RAX, 3, 0, "names"},
        {"8@name(%rip)", OPERAND_MEMORY, RIP, NONE, 0, 0, "name"},
        {"8@16+names(%rip)", OPERAND_MEMORY, RIP, NONE, 0, 16, "names"},
        {"8@names.1-8(%rip)", OPERAND_MEMORY, RIP, NONE, 0, -8, "names.1"},
        {"8@name", OPERAND_MEMORY, NONE, NONE, 0, 0, "name"},
    };

    for (size_t i = 0; i < COUNT_OF(examples); i++)
        check(&examples[i], EM_X86_64);
}

TEST(parses_arm64)
{
    const struct example examples[] = {
        {"8@x0", OPERAND_VALUE, 0, NONE, 0, 0, NULL},
        {"8@x30 4@x1", OPERAND_VALUE, 30, NONE, 0, 0, NULL},
        {"8@sp", OPERAND_VALUE, SP, NONE, 0, 0, NULL},
        {"4@1952579585", OPERAND_VALUE, NONE, NONE, 0, 1952579585, NULL},
        {"8@[x1]", OPERAND_MEMORY, 1, NONE, 0, 0, NULL},
        {"8@[sp, 16]", OPERAND_MEMORY, SP, NONE, 0, 16, NULL},
        {"8@[x29, #-8]", OPERAND_MEMORY, 29, NONE, 0, -8, NULL},
        {"8@[x1, x2]", OPERAND_MEMORY, 1, 2, 0, 0, NULL},
    };

    for (size_t i = 0; i < COUNT_OF(examples); i++)
        check(&examples[i], EM_AARCH64);
}

TEST(rejects_what_it_cannot_read)
{
    const char *const x86[] = {"",
                               "8",
                               "8@",
                               "%rdi",
                               "8@%edi",
                               "8@%r8d",
                               "8@%xmm0",
                               "8@%fs:8",
                               "8@(%rax",
                               "8@(%rax,%rdx,3)",
                               "8@8(%rip)",
                               "8@a@GOTPCREL(%rip)",
                               "8@1+2(%rax)",
                               "8@99999999999999999999(%rax)",
                               "8@x0]"};
    const char *const arm[] = {
        "8@", "8@x", "8@x31", "8@x-1", "8@w0", "8@[x0", "8@[x0, ]", "8@[x0, x1, lsl 3]", "8@%rdi"};

    for (size_t i = 0; i < COUNT_OF(x86); i++)
        check_rejected(x86[i], EM_X86_64);
    for (size_t i = 0; i < COUNT_OF(arm); i++)
        check_rejected(arm[i], EM_AARCH64);
}

TEST(knows_sizes_signs_and_parts_of_registers)
{
    const struct {
        const char *text;
        unsigned machine;
        uint8_t base, size;
        bool is_signed, is_real;
    } examples[] = {
        {"-4@%edi", EM_X86_64, RDI, 4, true, false},
        {"2@%r8w", EM_X86_64, R8, 2, false, false},
        {"-1@%al", EM_X86_64, RAX, 1, true, false},
        {"1@%r15d", EM_X86_64, R15, 1, false, false},
        {"6@%rdx", EM_X86_64, RDX, 8, false, false},
        {"-4f@8(%rsp)", EM_X86_64, RSP, 4, false, true},
        {"-4@w3", EM_AARCH64, 3, 4, true, false},
    };

    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        struct operand got = operand_parse(examples[i].text, examples[i].machine);

        if (!got.mode || got.base != examples[i].base || got.size != examples[i].size ||
            got.is_signed != examples[i].is_signed || got.is_real != examples[i].is_real)
            fail_msg("misread \"%s\"", examples[i].text);
    }
    check_rejected("1@%ah", EM_X86_64);
    check_rejected("4@(%eax)", EM_X86_64);
    check_rejected("16f@(%rax)", EM_X86_64);
}

TEST(skips_whole_arguments)
{
    assert_string_equal(operand_skip("8@8(%rax,%rdx,8)  4@%esi"), "4@%esi");
    assert_string_equal(operand_skip("8@[sp, 16] 4@x1"), "4@x1");
    assert_string_equal(operand_skip("8@[sp, 16 4@x1"), "");
    assert_string_equal(operand_skip(""), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parses_x86_64),
        cmocka_unit_test(parses_arm64),
        cmocka_unit_test(knows_sizes_signs_and_parts_of_registers),
        cmocka_unit_test(skips_whole_arguments),
        cmocka_unit_test(rejects_what_it_cannot_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
