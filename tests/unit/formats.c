/* What must hold for every format. */
#include "tests/unit/support/written.h"

#include <errno.h>
#include <unistd.h>

static void use_everywhere(struct text text)
{
    THREAD(0, 1, 1, .description.name = text, .description.process_name = text);
    BEGIN(1, "run");
    BEGIN(2, text, .begin.edge.group = text, .begin.edge.text = text);
    LOG(3, text);
    COUNTER(4, text, INT(0));
    ASYNC(BEGIN, 5, text, STRING(text));
    ASYNC(END, 6, text, STRING(text));
    END(7);
}

static size_t count_structure(const struct format *format)
{
    const char *separator = format == &markdown_format ? "|"
                            : format == &folded_format ? ";"
                                                       : "\n";

    return count_of(written.file, "\n") + count_of(written.file, separator) +
           (format == &markdown_format ? count_of(written.file, "<") : 0);
}

TEST(no_byte_changes_the_shape_of_a_text_format)
{
    const struct format *const chosen[] = {&snpe_format,     &markdown_format,   &timers_format,
                                           &calltree_format, &perfmarker_format, &folded_format};
    char name[NAME_MAX_BYTES];

    for (size_t i = 0; i < COUNT_OF(chosen); i++) {
        written_start(chosen[i], NULL);
        use_everywhere(TEXT("plain"));
        written_finish(10);
        size_t shape = count_structure(chosen[i]);

        for (int byte = 1; byte < 256; byte++) {
            memset(name, byte, sizeof name);
            written_start(chosen[i], NULL);
            use_everywhere((struct text){name, sizeof name});
            assert_true(is_safe_text(written_finish(10)));
            assert_true(chosen[i] != &snpe_format || is_json(written.file));
            assert_int_equal(count_structure(chosen[i]), shape);
        }
    }
}

/* Returns the output's error. */
static int close_output(void)
{
    int error = -output_finish(&written.captured.output);

    close(written.captured.output.fd);
    writer_free(written.captured.sink.state);
    return error;
}

/* The sanitized build finds any leak. */
TEST(a_writer_can_be_freed_unfinished)
{
    const struct filter filter = {.min_duration = 1};

    for (const struct format *const *format = formats; *format; format++) {
        struct sink sink = capture_start(&written.captured, *format);

        trace.pipeline =
            pipeline_new(&(struct pipeline_setup){&filter, &sink, .sink_count = 1}, START);
        add_thread(1, 1);
        use_everywhere(TEXT("name"));
        pipeline_free(trace.pipeline);
        assert_int_equal(close_output(), 0);
    }
}

TEST(a_failed_spill_fails_the_output)
{
    const struct format *const chosen[] = {&markdown_format, &perfmarker_format, &calltree_format};
    char name[NAME_MAX_BYTES + 1] = "";

    memset(name, 'n', NAME_MAX_BYTES);
    setenv("TMPDIR", "/dev/null/nowhere", 1);
    for (size_t i = 0; i < COUNT_OF(chosen); i++) {
        written_start(chosen[i], &(struct filter){.min_duration = 1});
        BEGIN(1, "run");
        for (uint64_t at = 10; at < 10000000 && !written.captured.output.error; at += 10)
            leaf(at, at + 5, name);
        trace_finish(SECOND);
        assert_contains(((struct writer *)written.captured.sink.state)->warning, "TMPDIR");
        assert_int_equal(close_output(), ENOTDIR);
    }
    unsetenv("TMPDIR");
}

TEST(the_longest_extension_wins)
{
    assert_ptr_equal(format_for_path("a.snpe.json"), &snpe_format);
    assert_ptr_equal(format_for_path("a.snpe.json.gz"), &snpe_format);
    assert_ptr_equal(format_for_path("snpe.json"), &chrome_format);
}

TEST(no_separator_starts_a_formula_in_csv)
{
    written_start(&csv_format, NULL);
    leaf(10, 14, "a;=1");
    leaf(20, 23, "a; \"@1\n+2\t-3");
    leaf(30, 32, "a;b=c-d");
    written_finish(40);
    assert_contains(written.file, "\n\"a;'=1\",");
    assert_contains(written.file, "\n\"a;' \"\"@1\n'+2\t'-3\",");
    assert_contains(written.file, "\n\"a;b=c-d\",");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_byte_changes_the_shape_of_a_text_format),
        cmocka_unit_test(a_writer_can_be_freed_unfinished),
        cmocka_unit_test(a_failed_spill_fails_the_output),
        cmocka_unit_test(the_longest_extension_wins),
        cmocka_unit_test(no_separator_starts_a_formula_in_csv),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
