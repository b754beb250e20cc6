/* The otlp writer's bounds, and the parsers beside it. The official classes judge it end to end. */
#include "lib/formats/otlp/otlp.h"

#include "lib/formats/otlp/state.h"
#include "tests/unit/support/random.h"
#include "tests/unit/support/written.h"

static uint64_t spans_written(void)
{
    return otlp_count_spans((struct text){written.file, written.size});
}

TEST(no_span_is_lost_whatever_the_markers)
{
    for (uint64_t round = 0; round < 20; round++) {
        uint64_t seed = round, time = 0;

        written_start(&otlp_format, NULL);
        for (uint32_t thread = 2; thread <= 4; thread++)
            add_thread(thread, thread / 2);
        for (int i = 0; i < 3000; i++) {
            uint32_t choice = random_below(&seed, 100);

            time += random_below(&seed, 100) ? random_below(&seed, 50) : 4 * SECOND;

            struct event event = random_small_event(
                &seed, choice < 50 ? EVENT_BEGIN + choice % 2 : EVENT_ARGUMENT + choice % 8);
            event.time = time;
            event.thread = 1 + random_below(&seed, 4);
            trace_add(event);
        }
        written_finish(time);
        size_t stand_ins = 0;
        for (size_t i = 0; i + 6 <= written.size; i++)
            stand_ins += memcmp(written.file + i, "(flow)", 6) == 0;
        assert_int_equal(spans_written(), trace.totals.spans + stand_ins);
        assert_null(strstr(written.writer.warning, "flows"));
    }
}

TEST(spans_whose_flows_never_come_are_not_held_for_ever)
{
    const struct otlp *otlp;
    char text[1000];

    written_start(&otlp_format, NULL);
    otlp = written.captured.sink.state;
    memset(text, 't', sizeof text);
    for (uint64_t i = 1; i <= 20011; i++) {
        BEGIN(10 * i, "waits", .begin.edge.text = {text, sizeof text});
        FIRE(FLOW_IN, 10 * i + 1, .flow.id = i);
        END(10 * i + 2);
        assert_true(otlp->held_bytes < 17 * MIB);
    }
    leaf(11 * SECOND, 12 * SECOND, "much later");
    assert_int_equal(otlp->held_bytes, 0);
    written_finish(12 * SECOND);
    assert_int_equal(spans_written(), 20012);
}

TEST(a_field_is_found_only_within_the_message)
{
    const struct text whole = TEXT("\x0d....\x11........\x18\x96\x01\x22\x02ok");
    struct proto_field found;

    assert_true(proto_find(&(struct text){whole.data, whole.size}, 3, &found));
    assert_int_equal(found.number, 150);
    for (size_t size = 1; size <= whole.size; size++) {
        char *copy = memcpy(malloc(size), whole.data, size);

        assert_int_equal(proto_find(&(struct text){copy, size}, 4, &found), size == whole.size);
        assert_int_equal(found.bytes.size, size == whole.size ? 2 : 0);
        free(copy);
    }
}

TEST(pairs_are_trimmed_and_decoded)
{
    struct pairs pairs;

    assert_true(pairs_parse(&pairs, " a = %41%2c%4 ,,b=,c=100%"));
    assert_int_equal(pairs.count, 3);
    assert_true(text_equal(pairs.items[0].value, TEXT("A,%4")));
    assert_true(text_equal(pairs.items[2].value, TEXT("100%")));
    free(pairs.storage);
    assert_false(pairs_parse(&pairs, "a=1,=2"));
    assert_int_equal(pairs.count, 1);
    free(pairs.storage);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_span_is_lost_whatever_the_markers),
        cmocka_unit_test(spans_whose_flows_never_come_are_not_held_for_ever),
        cmocka_unit_test(a_field_is_found_only_within_the_message),
        cmocka_unit_test(pairs_are_trimmed_and_decoded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
