/* The parts of --stacks that read a target's names and tables. */
#include "loader/symbols/demangle.h"
#include "loader/symbols/frames.h"
#include "loader/symbols/image.h"
#include "tests/unit/support/test.h"

#include <fcntl.h>
#include <unistd.h>

TEST(names_are_demangled_and_cut_to_fit)
{
    const char *plain = "main";
    const char *broken = "_ZN4shop9";
    char buffer[64];

    assert_string_equal(demangle("_ZN4shop4Cart3payEi", buffer, sizeof buffer), "shop::Cart::pay");
    assert_string_equal(demangle("_ZN4shop4Cart3payEi", buffer, 7), "shop::");
    assert_ptr_equal(demangle(plain, buffer, sizeof buffer), plain);
    assert_ptr_equal(demangle(broken, buffer, sizeof buffer), broken);
}

/* Each level names the one within it twice. */
static void make_bomb(char *symbol, const char *prefix)
{
    const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const int levels = 70;

    symbol += sprintf(symbol, "_Z1fI%s1AI", prefix);
    for (int i = 1; i < levels; i++)
        symbol += sprintf(symbol, "S0_I");
    symbol += sprintf(symbol, "iiE");
    for (int i = 1; i < levels; i++)
        symbol += sprintf(symbol, "S%c%c_E", digits[i / 36], digits[i % 36]);
    sprintf(symbol, "Evv");
}

TEST(a_name_that_doubles_at_every_level_is_cut_or_given_up)
{
    char symbol[1024];
    char buffer[64];

    make_bomb(symbol, "");
    assert_int_equal(strlen(demangle(symbol, buffer, sizeof buffer)), sizeof buffer - 1);
    /* A pack expansion is searched before anything is printed. */
    make_bomb(symbol, "Dp");
    for (int i = 0; i < 2; i++)
        assert_ptr_equal(demangle(symbol, buffer, sizeof buffer), symbol);
}

/* Our own table, in memory that ends where it does. */
static char *own_table(GElf_Shdr *header, uint64_t *main_address)
{
    int fd = open("/proc/self/exe", O_RDONLY);
    struct image image;

    assert_null(image_open(&image, fd));
    assert_true(image_symbol(&image, TEXT("main"), main_address));
    const Elf_Data *data = image_data(image_section(&image, NULL, ".eh_frame", header));
    char *table = memcpy(malloc(header->sh_size), data->d_buf, header->sh_size);
    image_close(&image);
    close(fd);
    return table;
}

TEST(a_function_starts_with_nothing_saved_and_then_has_a_frame)
{
    GElf_Shdr header;
    uint64_t address;
    char *table = own_table(&header, &address);
    struct frames frames;
    struct frame_rule first;
    struct frame_rule later;

    frames_index(&frames, (struct text){table, header.sh_size}, header.sh_addr);
    assert_true(frames_find(&frames, address, &first));
    assert_true(!first.base_from_fp && first.fp_at == 0 && first.base_offset == -first.return_at);
    assert_true(frames_find(&frames, address + 32, &later));
    assert_true(later.base_offset > first.base_offset && (int64_t)later.return_at < 0);
    assert_false(frames_find(&frames, 1, &later));
    frames_free(&frames);
    free(table);
}

TEST(a_damaged_table_is_read_within_its_bounds)
{
    GElf_Shdr header;
    uint64_t address;
    char *table = own_table(&header, &address);
    size_t found = 0;

    for (uint64_t round = 0; round < 2000; round++) {
        uint64_t seed = round;
        size_t size = 1 + random_below(&seed, header.sh_size < 2048 ? header.sh_size : 2048);
        char *damaged = memcpy(malloc(size), table, size);
        struct frames frames;
        struct frame_rule rule;

        for (uint32_t i = random_below(&seed, 20); i > 0; i--)
            damaged[random_below(&seed, size)] = (char)random_bits(&seed);
        frames_index(&frames, (struct text){damaged, size}, header.sh_addr);
        for (int i = 0; i < 50; i++)
            found += frames_find(&frames, address - random_below(&seed, 4096), &rule);
        frames_free(&frames);
        free(damaged);
    }
    assert_true(found > 1000);
    free(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_demangled_and_cut_to_fit),
        cmocka_unit_test(a_name_that_doubles_at_every_level_is_cut_or_given_up),
        cmocka_unit_test(a_function_starts_with_nothing_saved_and_then_has_a_frame),
        cmocka_unit_test(a_damaged_table_is_read_within_its_bounds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
