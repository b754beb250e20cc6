#include "bpf/record.h"
#include "loader/sources/records.h"
#include "tests/unit/support/trace.h"

#define TRACEBPF_DISABLE
#include "usdt/tracebpf.h"

#define ALL_STRINGS (STRING_NAME | STRING_GROUP | STRING_TEXT)
#define SEND(what, when, strings, ...) \
    send_marker((struct marker_record){.kind = what, .time = START + when, __VA_ARGS__}, strings)

static void send_record(const void *record, size_t size)
{
    struct batch batch = {0};

    decode_record(&batch, record, size, NULL);
    pipeline_add_batch(trace.pipeline, &batch);
    batch_free(&batch);
}

/* In a block of its exact size, so that ASan sees any read past the end. */
static void send_marker(struct marker_record head, struct text strings)
{
    struct marker_hit hit = {.head = head};
    char *record = malloc(sizeof hit + strings.size);

    hit.head.thread = 1;
    memcpy(record, &hit, sizeof hit);
    memcpy(record + sizeof hit, strings.data, strings.size);
    send_record(record, sizeof hit + strings.size);
    free(record);
}

TEST(strings_may_be_absent_unreadable_or_unterminated)
{
    trace_start(NULL);
    SEND(TRACEBPF_BEGIN_, 10, TEXT("a\0g\0t"), .present = ALL_STRINGS);
    SEND(TRACEBPF_BEGIN_, 20, TEXT("\0g\0"), .present = ALL_STRINGS, .unreadable = STRING_NAME);
    SEND(TRACEBPF_END_, 30, TEXT(""));
    SEND(TRACEBPF_END_, 40, TEXT("late\0"), .present = STRING_TEXT);
    trace_finish(50);
    assert_string_equal(trace.log,
                        "2 (unreadable)[g] 20..30 self=10\n1 a[g] 10..40 self=20 text=late\n");
}

TEST(each_kind_keeps_its_meaning)
{
    trace_start(NULL);
    SEND(TRACEBPF_BEGIN_, 1, TEXT("s"), .present = STRING_NAME, .flags = MARKER_SCOPED);
    SEND(TRACEBPF_ARG_INT_, 2, TEXT("i"), .present = STRING_NAME, .value = 3);
    SEND(TRACEBPF_ARG_DOUBLE_, 3, TEXT("d"), .present = STRING_NAME, .value = 0x3ff8ULL << 48);
    SEND(TRACEBPF_ARG_STR_, 4, TEXT("k\0v"), .present = STRING_NAME | STRING_TEXT);
    SEND(TRACEBPF_END_, 5, TEXT("s"), .present = STRING_NAME, .flags = MARKER_SCOPED);
    SEND(TRACEBPF_TIMER_START_, 6, TEXT("t\0k"), .present = STRING_NAME | STRING_TEXT);
    SEND(TRACEBPF_TIMER_STOP_, 7, TEXT("t\0k"), .present = STRING_NAME | STRING_TEXT);
    SEND(TRACEBPF_COUNTER_INT_, 8, TEXT("c"), .present = STRING_NAME, .value = 2);
    SEND(TRACEBPF_INSTANT_, 9, TEXT("x"), .present = STRING_NAME, .flags = MARKER_PAUSED);
    SEND(0, 10, TEXT(""));
    SEND(127, 11, TEXT(""));
    trace_finish(50);
    assert_string_equal(trace.log, "1 s 1..5 self=4 i=3 d=1.5 k=v\n"
                                   "0 t 6..7 self=1 key=k\n"
                                   "c at 8 value=2\n");
    assert_int_equal(trace.totals.events, 11);
    assert_int_equal(trace.totals.filtered, 1);
    assert_int_equal(trace.totals.capped_by[CAP_VALUES], 2);
}

/* An exit in good time would show that the inner span's end is missing; see lookahead.c. */
TEST(an_exit_that_is_noticed_late_proves_nothing_about_open_spans)
{
    for (uint8_t is_late = 0; is_late < 2; is_late++) {
        struct thread_record record = {
            .kind = RECORD_THREAD_EXIT, .thread = 1, .time = START + 40, .is_late = is_late};

        trace_start(NULL);
        BEGIN(10, "f", .begin.origin = F);
        BEGIN(20, "g", .begin.origin = G);
        END(30, .end.origin = F);
        send_record(&record, sizeof record);
        trace_finish(50);
        assert_int_equal(count_of(trace.log, "1 f 10..30 self="), !is_late);
    }
}

TEST(long_strings_are_cut_and_counted_once)
{
    char long_text[TEXT_MAX_BYTES + 1];

    memset(long_text, 'x', sizeof long_text);
    for (size_t over = 0; over < 2; over++) {
        struct text name = {long_text, NAME_MAX_BYTES + over};
        struct text line = {long_text, TEXT_MAX_BYTES + over};

        trace_start(NULL);
        SEND(TRACEBPF_BEGIN_, 1, name, .present = STRING_NAME, .flags = MARKER_SCOPED);
        SEND(TRACEBPF_LOG_, 2, line, .present = STRING_TEXT);
        SEND(TRACEBPF_END_, 3, name, .present = STRING_NAME, .flags = MARKER_SCOPED);
        trace_finish(4);
        assert_int_equal(count_of(trace.log, "…"), 3 * over);
        assert_int_equal(trace.totals.truncated, 2 * over);
        assert_int_equal(strcspn(trace.rows, " "), NAME_MAX_BYTES);
    }
}

TEST(a_thread_record_reports_its_gap_before_its_exit)
{
    struct thread_record record = {.kind = RECORD_THREAD_EXIT,
                                   .thread = 1,
                                   .process = 1,
                                   .pid = 1,
                                   .tid = 1,
                                   .time = START + 2000,
                                   .lost = 3,
                                   .gap_from = START + 100,
                                   .gap_until = START + 1000};

    trace_start(NULL);
    BEGIN(10, "a");
    send_record(&record, sizeof record);
    BEGIN(3000, "after the exit");
    trace_finish(4000);
    assert_string_equal(trace.log, "1 a 10..100 (gap)\ngap 101..749\n");
    assert_int_equal(trace.totals.lost, 3);
}

TEST(short_and_unknown_records_are_ignored)
{
    struct thread_record record = {.kind = RECORD_THREAD, .thread = 2, .process = 2};
    struct marker_hit marker = {.head = {.kind = TRACEBPF_BEGIN_, .thread = 1}};

    trace_start(NULL);
    send_record(&marker, sizeof marker - 1);
    send_record(&record, sizeof record - 1);
    record.kind = 255;
    send_record(&record, sizeof record);
    trace_finish(1);
    assert_int_equal(trace.totals.events, 0);
    assert_int_equal(trace.totals.threads, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strings_may_be_absent_unreadable_or_unterminated),
        cmocka_unit_test(each_kind_keeps_its_meaning),
        cmocka_unit_test(an_exit_that_is_noticed_late_proves_nothing_about_open_spans),
        cmocka_unit_test(long_strings_are_cut_and_counted_once),
        cmocka_unit_test(a_thread_record_reports_its_gap_before_its_exit),
        cmocka_unit_test(short_and_unknown_records_are_ignored),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
