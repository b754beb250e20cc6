/* No literal or comment of a statement gets out, however it is quoted, cut or mistyped. */
#include "loader/sources/usdt/translate.h"
#include "tests/unit/support/test.h"

static const char *redact(struct text statement, enum sql_dialect dialect, bool is_cut)
{
    static char buffer[TEXT_MAX_BYTES + 1];

    buffer[sql_redact(statement, dialect, is_cut, buffer).size] = 0;
    return buffer;
}

TEST(literals_and_comments_go_and_all_else_stays)
{
    static const char *const cases[][2] = {
        {"create role app password 'hunter2'", "create role app password ?"},
        {"select 'it''s', E'a\\'b', e'\\\\', B'01', x'1f', N'n', U&'d\\0061' UESCAPE '!'",
         "select ?, ?, ?, ?, ?, ?, ? UESCAPE ?"},
        {"do $$ a 'b $$; do $x$ $$ $y$ $x$", "do ?; do ?"},
        {"select 1, -2.5e-3, .5, 0x1F, 1_000, t1.c2, a$b$c, $1",
         "select ?, ?, ?, ?, ?, t1.c2, a$b$c, $1"},
        {"set a = a + -5, b = b -5, c = (-5)-5", "set a = a + ?, b = b -?, c = (?)-?"},
        {"select /* a /* b */ c */ x -- d\nfrom t /**/", "select ? x ?\nfrom t ?"},
        {"select \"Odd \"\"name\"\"\", U&\"x\" from \"2\"",
         "select \"Odd \"\"name\"\"\", U&\"x\" from \"2\""},
        {"select 'a'\n'b', '--', '/*', date'2026-01-01'", "select ?"},
        {"select date'2026-01-01', '--', '/*'::text, a#b", "select ?, ?, ?::text, a#b"},
        {"select password from users; alter role a password null",
         "select password from users; alter role a password null"},
        {"select 1, 'C:\\', 'b'", "select ?, ?"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(redact(text_of(cases[i][0]), SQL_POSTGRES, false), cases[i][1]);
    assert_string_equal(redact(TEXT("select `a`, \"b\" # c"), SQL_UNKNOWN, false),
                        "select `a`, ? ?");
}

TEST(a_malformed_statement_keeps_its_secret)
{
    static const char *const statements[] = {
        "create role app password 'hunter2",
        "create role app password hunter2'",
        "create role app password hunter2",
        "create role app password \"hunter2\"",
        "select * from t where password = \"hunter2\"",
        "create user app identified by hunter2",
        "update t set p = \xe2\x80\x98my hunter2\xe2\x80\x99",
        "insert into t values ('O'Brien', 'hunter2')",
        "insert into t values ('O'Brien', 'hunter2', 'O'Neil')",
        "insert into t values ('the dogs' hunter2 ', 'x')",
        "insert into t values ('a, 'hunter2')",
        "insert into t values ('a\\' hunter2', 'b\\' c')",
        "select \"a from t where p = 'hunter2'",
        "select \"a from t where p = 'hunter2' and \"b\"",
        "do $a$ hunter2 $b$",
        "select 1 /* /* */ hunter2",
    };

    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        for (enum sql_dialect dialect = SQL_POSTGRES; dialect <= SQL_UNKNOWN; dialect++) {
            if (strstr(redact(text_of(statements[i]), dialect, false), "hunter"))
                fail_msg("%s", statements[i]);
        }
    }
}

TEST(any_statement_cut_anywhere_keeps_its_secrets)
{
    static const char *const parts[] = {
        "select", "\"name\"", "$1",       "(",        ",",         ";",          "password",
        "'Z'",    "'Z''Z'",   "E'Z\\'Z'", "'Z\\\\'",  "$$Z'Z$$",   "$t$Z$$Z$t$", "/*Z/*'Z*/Z*/",
        "--Z'\n", "7",        "U&'Z'",    "'\"Z--Z'", "'Z\\'Z''Z'"};
    uint64_t seed = 1;

    for (int round = 0; round < 3000; round++) {
        char statement[256];
        char *end = statement;

        for (int i = 0; i < 12; i++)
            end = stpcpy(stpcpy(end, parts[random_below(&seed, COUNT_OF(parts))]), " ");
        struct text cut = {statement, random_below(&seed, (uint32_t)(end - statement) + 1)};
        if (strpbrk(redact(cut, SQL_POSTGRES, true), "Z7"))
            fail_msg("%.*s", (int)cut.size, cut.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(literals_and_comments_go_and_all_else_stays),
        cmocka_unit_test(a_malformed_statement_keeps_its_secret),
        cmocka_unit_test(any_statement_cut_anywhere_keeps_its_secrets),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
