#include "tests/unit/support/checks.h"
#include "tests/unit/support/test.h"

#include <locale.h>
#include <wchar.h>

TEST(decodes_what_libc_encodes)
{
    assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
    for (uint32_t wanted = 1; wanted <= 0x10ffff; wanted += wanted < 0x10100 ? 1 : 255) {
        char bytes[8];
        uint32_t character;

        if (wanted >= 0xd800 && wanted <= 0xdfff)
            continue;
        size_t size = wcrtomb(bytes, (wchar_t)wanted, NULL);
        assert_int_equal(text_decode((struct text){bytes, size}, &character), size);
        assert_int_equal(character, wanted);
        if (size > 1)
            assert_int_equal(text_decode((struct text){bytes, size - 1}, &character), 0);
    }
}

TEST(rejects_malformed_utf8)
{
    const char *const malformed[] = {"\x80",
                                     "\xc0\x80",
                                     "\xc1\xbf",
                                     "\xe0\x9f\xbf",
                                     "\xed\xa0\x80",
                                     "\xed\xbf\xbf",
                                     "\xf0\x8f\xbf\xbf",
                                     "\xf4\x90\x80\x80",
                                     "\xf8\x88\x80\x80\x80",
                                     "\xff",
                                     "\xc3(",
                                     "\xe2\x82("};
    uint32_t character;

    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        assert_int_equal(text_decode(text_of(malformed[i]), &character), 0);
}

TEST(cuts_at_a_character)
{
    const struct text text = TEXT("ab😀😀c");
    char buffer[16];

    assert_ptr_equal(text_cut(text, 11, buffer).data, text.data);
    assert_true(text_equal(text_cut(text, 10, buffer), TEXT("ab😀…")));
    assert_true(text_equal(text_cut(text, 9, buffer), TEXT("ab😀…")));
    assert_true(text_equal(text_cut(text, 8, buffer), TEXT("ab…")));
    assert_int_equal(text_cut(TEXT("\x80\x80\x80\x80\x80\x80\x80\x80\x80"), 8, buffer).size, 5);
}

TEST(escapes_what_a_terminal_would_obey)
{
    char buffer[64];

    assert_string_equal(text_printable(TEXT("é\x1b[2J\n\x7f\xff"), buffer, sizeof buffer),
                        "é\\x1b[2J\\x0a\\x7f\\xff");
    assert_string_equal(text_printable(TEXT("\xc2\x9b\xe2\x80\xa8"), buffer, sizeof buffer),
                        "\\xc2\\x9b\\xe2\\x80\\xa8");
    assert_string_equal(text_printable(TEXT("\1\2"), buffer, PRINTABLE_SIZE(2)), "\\x01\\x02");
    assert_string_equal(text_printable(text_of(NULL), buffer, sizeof buffer), "");
}

TEST(makes_any_bytes_safe_in_any_buffer)
{
    uint64_t seed = 1;

    for (int round = 0; round < 5000; round++) {
        char bytes[12];
        size_t size = 1 + random_below(&seed, PRINTABLE_SIZE(sizeof bytes));
        char *buffer = malloc(size);

        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (char)(1 + random_below(&seed, 255));
        assert_true(is_safe_text(text_printable((struct text){bytes, sizeof bytes}, buffer, size)));
        assert_true(strlen(buffer) < size);
        free(buffer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decodes_what_libc_encodes),
        cmocka_unit_test(rejects_malformed_utf8),
        cmocka_unit_test(cuts_at_a_character),
        cmocka_unit_test(escapes_what_a_terminal_would_obey),
        cmocka_unit_test(makes_any_bytes_safe_in_any_buffer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
