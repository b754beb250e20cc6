/*
 * Each flag and hint of a version 1 capture becomes the right event. The records are forged from
 * the numbers that docs/internals/capture.md gives, with none of the reader's or the encoder's own.
 */
#include "lib/base/varint.h"
#include "lib/formats/capture/capture.h"
#include "tests/unit/support/checks.h"
#include "tests/unit/support/forge.h"
#include "tests/unit/support/test.h"

enum kind {
    UNKNOWN,
    BEGIN,
    END,
    ARGUMENT,
    ASYNC_BEGIN,
    ASYNC_END,
    INSTANT,
    FLOW_OUT = 9,
    FLOW_IN,
    SNAPSHOT = 13,
    THREAD = 32,
    GAP,
    EXEC,
    THREAD_EXIT,
    PROCESS_EXIT,
    BLIND,
    HOST,
    OFF_CPU,
    ON_CPU,
    WAKE,
    WAIT,
    STACK,
    SCHED_GAP,
    SLICE_CHECKPOINT,
    SPAN_CHECKPOINT,
    UNFIRED,
    TICK,
    OPTIONS,
    SKIPPED_EVENTS,
    SKIPPED_ARGUMENTS,
};

enum flag {
    SCOPED = 1,
    PAUSED = 2,
    MEMORY = 4,
    REPEAT = 8,
    EXTRA = 16,
    SPEC = 32,
    LATER_FLAG = 64,
};

enum hint {
    LACKS_BEGIN = 1,
    LACKS_END,
    CUT_BY_GAP,
    FOR_NEXT,
    PAIRED,
    SCHEDULED,
    SLEEPS,
    UNINTERRUPTIBLE,
    REPLAYED,
    LATER_HINT,
};

struct record {
    uint64_t kind, flags, hint, time, thread, number, origin, type, process, pid, tid, until;
    uint64_t counts[3]; /* fields 3 to 5 */
    uint64_t later;     /* field 19 */
    const char *name, *group, *text;
};

#define FIELDS 20

/* Adds a record, and then the event that it must become. */
#define OLD(what, ...) add_record((struct record){.kind = what, __VA_ARGS__})
#define NEW(what, ...) \
    print_event(expected.file, &(struct event){.kind = EVENT_##what, __VA_ARGS__})

static struct lines {
    FILE *file;
    char *text;
    size_t size;
} expected, actual;

static struct forged {
    char file[64 * KIB];
    char *chunk, *cursor;
    uint32_t sequence;
    uint64_t time, numbers[FIELDS]; /* of the only slot */
} forged;

static void start_chunk(void)
{
    forged.chunk = forged.cursor;
    forged.cursor += sizeof(struct chunk_header);
    forged.time = 0;
    memset(forged.numbers, 0, sizeof forged.numbers);
}

static void end_chunk(void)
{
    size_t size = (size_t)(forged.cursor - forged.chunk) - sizeof(struct chunk_header);
    struct chunk_header header = {CHUNK_MAGIC, htole32(1), htole32((uint32_t)size),
                                  .sequence = htole32(forged.sequence++)};

    memcpy(forged.chunk, &header, sizeof header);
}

static void start(void)
{
    forged.cursor = mempcpy(forged.file, CAPTURE_MAGIC "\1\0\0", sizeof(struct capture_header));
    forged.sequence = 0;
    start_chunk();
    expected.file = open_memstream(&expected.text, &expected.size);
}

static void put_number(uint64_t number)
{
    forged.cursor = varint_put(forged.cursor, number);
}

/* All go in one slot, so each record is a difference from the last as that was written. */
static void add_record(struct record record)
{
    const char *strings[FIELDS] = {[2] = record.text, [7] = record.name, [8] = record.group};
    const uint64_t numbers[FIELDS] = {
        [0] = record.thread,    [1] = record.number,    [3] = record.counts[0],
        [4] = record.counts[1], [5] = record.counts[2], [6] = record.flags,
        [9] = record.kind,      [10] = record.origin,   [12] = record.type,
        [14] = record.process,  [15] = record.pid,      [16] = record.tid,
        [17] = record.until,    [18] = record.hint,     [19] = record.later};

    put_number(17);
    put_number(zigzag(record.time - forged.time));
    put_number((1U << FIELDS) - 1);
    for (size_t field = 0; field < FIELDS; field++) {
        struct text string = text_of(strings[field]);

        put_number(string.data ? 2 * string.size + 1
                               : zigzag(numbers[field] - forged.numbers[field]));
        text_copy(&forged.cursor, string);
    }
    forged.time = record.time;
    memcpy(forged.numbers, numbers, sizeof numbers);
}

static void on_event(__attribute__((unused)) void *state, const struct event *event)
{
    print_event(actual.file, event);
}

static void check(void)
{
    static const struct sink_ops ops = {.event = on_event};
    struct reading reading = {
        .setup = {&(struct filter){.depth = 0}, &(struct sink){&ops, NULL}, .sink_count = 1}};

    end_chunk();
    forge_checksums(forged.file, (size_t)(forged.cursor - forged.file));
    actual.file = open_memstream(&actual.text, &actual.size);
    assert_int_equal(read_bytes(forged.file, (size_t)(forged.cursor - forged.file), &reading), 0);
    fclose(actual.file);
    fclose(expected.file);
    assert_string_equal(actual.text, expected.text);
    free(actual.text);
    free(expected.text);
}

TEST(flags_on_a_programs_own_markers)
{
    struct measurements readings = {0};

    measurements_set(&readings, MEASUREMENT_MAX_RSS, 2048);
    measurements_set(&readings, MEASUREMENT_MINOR_FAULTS, 100);
    measurements_set(&readings, MEASUREMENT_MAJOR_FAULTS, 1);
    start();
    OLD(BEGIN, .flags = SCOPED | PAUSED, .origin = 7, .number = 9);
    NEW(BEGIN, .is_paused = true, .begin = {.origin = 7, .is_scope = true});
    OLD(END, .flags = SCOPED | MEMORY, .origin = 7, .counts = {2048, 100, 1});
    NEW(END, .end = {{.readings = &readings}, 7, .is_scope = true});
    OLD(BEGIN, .counts = {2048, 100, 1});
    NEW(BEGIN);
    OLD(END, .flags = MEMORY); /* a reading that failed */
    NEW(END);
    OLD(THREAD, .flags = REPEAT);
    OLD(ARGUMENT, .name = "key", .type = 2, .text = "value");
    NEW(ARGUMENT,
        .argument = {TEXT("key"), {VALUE_STRING, .string = TEXT("value")}, OWNER_OPEN_SPAN});
    check();
}

TEST(an_injected_librarys_scoped_markers_are_kinds_of_their_own)
{
    start();
    OLD(ARGUMENT, .flags = SCOPED);
    NEW(ARGUMENT, .argument.owner = OWNER_NEXT_MARKER);
    OLD(ASYNC_BEGIN, .flags = SCOPED, .name = "range", .number = 4, .origin = 2);
    NEW(MAKE_ASYNC, .async = {TEXT("range"), .key.integer = 4, .losses = 2});
    OLD(INSTANT, .flags = SCOPED, .name = "chosen");
    NEW(THREAD_NAME, .thread_name = TEXT("chosen"));
    check();
}

TEST(a_specs_markers_are_paired)
{
    start();
    OLD(BEGIN, .flags = SPEC | SCOPED, .name = "query", .origin = 2);
    NEW(PAIRED_BEGIN, .is_usdt = true, .paired_begin = {{.name = TEXT("query")}, .depth = 2});
    OLD(ARGUMENT, .flags = SPEC | SCOPED | EXTRA);
    NEW(ARGUMENT, .is_usdt = true, .is_derived = true, .argument.owner = OWNER_OPEN_SPAN);
    OLD(ARGUMENT, .flags = SPEC | SCOPED | EXTRA, .hint = FOR_NEXT);
    NEW(ARGUMENT, .is_usdt = true, .is_derived = true, .argument.owner = OWNER_NEXT_END_OR_INSTANT);
    OLD(END, .flags = SPEC | SCOPED, .origin = 2);
    NEW(PAIRED_END, .is_usdt = true, .paired_end.depth = 2);
    OLD(END, .flags = SPEC | SCOPED, .hint = PAIRED, .origin = 1);
    NEW(PAIRED_END, .is_usdt = true, .paired_end = {.depth = 1, .keeps_name = true});
    OLD(END, .flags = SPEC | SCOPED | EXTRA, .hint = LACKS_END, .origin = 1);
    NEW(PAIRED_END, .is_usdt = true, .is_derived = true,
        .paired_end = {.depth = 1, .incomplete = NO_END, .keeps_name = true});
    OLD(ARGUMENT, .flags = SPEC | EXTRA, .hint = FOR_NEXT);
    NEW(ARGUMENT, .is_usdt = true, .is_derived = true, .argument.owner = OWNER_NEXT_ASYNC);
    OLD(ASYNC_BEGIN, .flags = SPEC);
    NEW(ASYNC_BEGIN, .is_usdt = true);
    OLD(INSTANT, .flags = SPEC | SCOPED, .name = "point");
    NEW(INSTANT, .is_usdt = true, .instant.name = TEXT("point"));
    OLD(INSTANT, .flags = SPEC | SCOPED, .hint = FOR_NEXT);
    NEW(SILENT, .is_usdt = true);
    OLD(UNKNOWN, .flags = SPEC);
    NEW(DROPPED, .is_usdt = true);
    check();
}

TEST(a_flight_dumps_markers_are_replayed)
{
    start();
    OLD(BEGIN, .hint = REPLAYED, .number = 40, .origin = 7);
    NEW(BEGIN, .is_replayed = true, .begin = {.children = 40, .origin = 7});
    OLD(BEGIN, .flags = SPEC | SCOPED, .hint = REPLAYED, .number = 40, .origin = 1);
    NEW(PAIRED_BEGIN, .is_usdt = true, .is_replayed = true,
        .paired_begin = {.children = 40, .depth = 1});
    OLD(ARGUMENT, .hint = REPLAYED);
    NEW(ARGUMENT, .is_replayed = true);
    OLD(ASYNC_BEGIN, .hint = REPLAYED);
    NEW(ASYNC_BEGIN, .is_replayed = true, .async.is_superseded = true);
    OLD(SNAPSHOT, .hint = REPLAYED, .name = "why");
    NEW(SNAPSHOT, .is_replayed = true, .snapshot = TEXT("why"));
    OLD(BLIND, .hint = REPLAYED, .until = 9);
    NEW(BLIND, .blind = {.until = 9, .is_before_window = true});
    OLD(SLICE_CHECKPOINT, .number = 500, .origin = 2, .counts = {5, 6, 7});
    NEW(SLICE_CHECKPOINT, .slice_checkpoint = {{5, 6, 7}, 500, .cpu = 2});
    OLD(SLICE_CHECKPOINT, .hint = LACKS_BEGIN, .until = 9);
    NEW(SLICE_CHECKPOINT, .slice_checkpoint = {.earliest = 9, .is_inferred = true});
    OLD(SLICE_CHECKPOINT, .hint = SLEEPS);
    NEW(SLICE_CHECKPOINT, .slice_checkpoint = {.is_inferred = true, .missed_wake = true});
    OLD(SPAN_CHECKPOINT, .number = 4, .counts = {1, 2, 3});
    NEW(SPAN_CHECKPOINT, .span_checkpoint = {{1, 2, 3}, 4, .is_known = true});
    OLD(SPAN_CHECKPOINT, .hint = LACKS_BEGIN);
    NEW(SPAN_CHECKPOINT, .span_checkpoint.is_known = false);
    check();
}

TEST(the_schedulers_events)
{
    start();
    OLD(THREAD, .hint = SCHEDULED, .origin = 3);
    NEW(THREAD, .description = {.cpu = 3, .has_sched = true});
    OLD(OFF_CPU, .number = 500, .origin = 3);
    NEW(OFF_CPU, .cpu_switch = {500, 3, ACTIVITY_RUNNABLE});
    OLD(OFF_CPU, .hint = SLEEPS);
    NEW(OFF_CPU, .cpu_switch.next = ACTIVITY_SLEEPING);
    OLD(OFF_CPU, .hint = UNINTERRUPTIBLE);
    NEW(OFF_CPU, .cpu_switch.next = ACTIVITY_UNINTERRUPTIBLE);
    OLD(WAIT, .until = 9);
    NEW(WAIT, .wait.until = 9);
    OLD(WAKE, .pid = 70, .tid = 71, .origin = 2, .name = "waker");
    NEW(WAKE, .waker = {70, 71, 2, TEXT("waker")});
    OLD(ON_CPU, .number = 500, .origin = 1);
    NEW(ON_CPU, .cpu_switch = {500, .cpu = 1});
    OLD(TICK, .number = 600);
    NEW(TICK, .tick.cpu_time = 600);
    OLD(SCHED_GAP, .number = 2, .until = 9);
    NEW(SCHED_GAP, .gap = {2, 9});
    check();
}

TEST(the_parts_of_a_stack_are_joined)
{
    start();
    OLD(STACK, .thread = 1, .time = 5, .number = 2, .text = "re");
    OLD(STACK, .thread = 1, .time = 5, .number = 1, .text = "ad\nma");
    end_chunk();
    start_chunk();
    OLD(STACK, .thread = 1, .time = 5, .pid = 70, .text = "in");
    NEW(STACK, .thread = 1, .time = 5, .stack = {TEXT("read\nmain"), .pid = 70});
    OLD(STACK, .thread = 1, .time = 5, .text = "again");
    NEW(STACK, .thread = 1, .time = 5, .stack.frames = TEXT("again"));
    OLD(STACK, .thread = 1, .time = 6, .number = 1, .text = "stale");
    OLD(STACK, .thread = 1, .time = 6, .pid = 70, .number = 1);
    NEW(STACK_PENDING, .thread = 1, .time = 6, .stack.pid = 70);
    OLD(STACK, .thread = 1, .time = 6, .text = "afresh");
    NEW(STACK, .thread = 1, .time = 6, .stack.frames = TEXT("afresh"));
    OLD(STACK, .thread = 1, .time = 7, .number = 1, .text = "unfinished");
    OLD(STACK, .thread = 2, .time = 7, .text = "another's");
    NEW(STACK, .thread = 2, .time = 7, .stack.frames = TEXT("another's"));
    check();
}

TEST(a_stack_stops_growing_at_its_limit)
{
    static char frames[MAX_STACK_BYTES];
    char part[512 + 1] = "";

    memset(frames, 'f', sizeof frames);
    memset(part, 'f', 512);
    start();
    for (uint64_t to_come = 40; to_come--;)
        OLD(STACK, .number = to_come, .text = part);
    NEW(STACK, .stack.frames = {frames, sizeof frames});
    check();
}

static void start_imported(void)
{
    start();
    OLD(THREAD, .thread = 1, .hint = PAIRED);
    NEW(THREAD, .thread = 1, .description.is_imported = true);
}

TEST(an_imported_threads_spans_are_paired_and_keep_their_flags)
{
    start_imported();
    for (uint32_t depth = 1; depth <= 5; depth++) {
        OLD(BEGIN, .thread = 1, .name = "a");
        NEW(PAIRED_BEGIN, .thread = 1, .paired_begin = {{.name = TEXT("a")}, .depth = depth});
    }
    OLD(BEGIN, .thread = 2, .name = "a");
    NEW(BEGIN, .thread = 2, .begin.edge.name = TEXT("a"));
    OLD(END, .thread = 1);
    NEW(PAIRED_END, .thread = 1, .paired_end.depth = 5);
    OLD(END, .thread = 1, .hint = LACKS_BEGIN);
    NEW(PAIRED_END, .thread = 1, .paired_end = {.depth = 4, .incomplete = NO_BEGIN});
    OLD(END, .thread = 1, .hint = LACKS_END);
    NEW(PAIRED_END, .thread = 1, .paired_end = {.depth = 3, .incomplete = NO_END});
    OLD(END, .thread = 1, .hint = CUT_BY_GAP);
    NEW(PAIRED_END, .thread = 1, .paired_end = {.depth = 2, .incomplete = ACROSS_GAP});
    OLD(GAP, .thread = 1);
    NEW(GAP, .thread = 1);
    OLD(BEGIN, .thread = 1);
    NEW(PAIRED_BEGIN, .thread = 1, .paired_begin.depth = 1);
    check();
}

TEST(an_imported_async_begin_and_end_are_one_span)
{
    start_imported();
    OLD(ARGUMENT, .thread = 1, .hint = FOR_NEXT);
    NEW(ARGUMENT, .thread = 1, .argument.owner = OWNER_NEXT_END_OR_INSTANT);
    OLD(ASYNC_BEGIN, .thread = 1, .time = 5, .name = "load", .group = "io", .type = 2, .text = "k");
    end_chunk();
    start_chunk();
    OLD(INSTANT, .thread = 2);
    NEW(INSTANT, .thread = 2);
    OLD(ASYNC_END, .thread = 1, .time = 9, .hint = LACKS_END, .name = "load", .type = 2,
        .text = "k");
    NEW(ASYNC_SPAN, .thread = 1, .time = 9,
        .async_span = {
            TEXT("load"), TEXT("io"), {VALUE_STRING, .string = TEXT("k")}, 5, NO_END, 0});
    OLD(ASYNC_BEGIN, .thread = 1, .time = 10, .name = "cut short");
    NEW(ASYNC_BEGIN, .thread = 1, .time = 10, .async.name = TEXT("cut short"));
    check();
}

TEST(a_missing_chunk_joins_nothing_across_it)
{
    start_imported();
    OLD(BEGIN, .thread = 1);
    NEW(PAIRED_BEGIN, .thread = 1, .paired_begin.depth = 1);
    OLD(STACK, .number = 2, .text = "before");
    OLD(ASYNC_BEGIN, .thread = 1);
    NEW(ASYNC_BEGIN, .thread = 1);
    end_chunk();
    forged.sequence++;
    NEW(GAP, .thread = 1);
    NEW(GAP);
    start_chunk();
    OLD(THREAD, .thread = 1, .flags = REPEAT, .hint = PAIRED);
    NEW(THREAD, .thread = 1, .description.is_imported = true);
    OLD(END, .thread = 1);
    NEW(PAIRED_END, .thread = 1, .paired_end.depth = 0);
    OLD(STACK, .text = "after");
    NEW(STACK, .stack.frames = TEXT("after"));
    check();
}

TEST(a_merge_of_hosts_and_other_metadata)
{
    start();
    OLD(HOST, .hint = PAIRED, .number = 99);
    NEW(HOST, .host = {.wall = 99, .has_private_flows = true});
    OLD(THREAD, .flags = SCOPED, .text = "far", .number = UINT64_C(8) << 32 | 9);
    NEW(THREAD,
        .description = {.host = TEXT("far"), .real_pid = 8, .real_tid = 9, .is_named = true});
    OLD(FLOW_OUT, .hint = PAIRED, .number = 4);
    NEW(FLOW_OUT, .flow = {4, .crosses_clocks = true});
    OLD(FLOW_IN, .hint = PAIRED, .number = 4);
    NEW(FLOW_IN, .flow = {4, .crosses_clocks = true});
    OLD(THREAD_EXIT, .hint = LACKS_END);
    NEW(THREAD_EXIT, .thread_exit.is_inferred = true);
    OLD(PROCESS_EXIT, .process = 2, .pid = 70, .number = 11);
    NEW(PROCESS_EXIT, .process_exit = {2, 70, 11});
    OLD(UNFIRED, .text = "app:start", .number = 2);
    NEW(UNFIRED, .unfired = {TEXT("app:start"), 2});
    OLD(OPTIONS, .text = "--fast");
    NEW(OPTIONS, .options = TEXT("--fast"));
    OLD(SKIPPED_EVENTS, .number = 3, .counts = {1});
    NEW(SKIPPED, .skipped.events = 3);
    OLD(SKIPPED_ARGUMENTS, .number = 4);
    NEW(SKIPPED, .skipped.arguments = 4);
    check();
}

TEST(what_version_1_did_not_define_has_none_of_its_later_meaning)
{
    start();
    OLD(BEGIN, .flags = LATER_FLAG, .hint = LATER_HINT, .later = 0xff);
    NEW(BEGIN);
    OLD(SNAPSHOT + 1);
    OLD(SKIPPED_ARGUMENTS + 1);
    OLD(ARGUMENT, .type = 3);
    NEW(SKIPPED, .skipped.events = 3);
    check();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_on_a_programs_own_markers),
        cmocka_unit_test(an_injected_librarys_scoped_markers_are_kinds_of_their_own),
        cmocka_unit_test(a_specs_markers_are_paired),
        cmocka_unit_test(a_flight_dumps_markers_are_replayed),
        cmocka_unit_test(the_schedulers_events),
        cmocka_unit_test(the_parts_of_a_stack_are_joined),
        cmocka_unit_test(a_stack_stops_growing_at_its_limit),
        cmocka_unit_test(an_imported_threads_spans_are_paired_and_keep_their_flags),
        cmocka_unit_test(an_imported_async_begin_and_end_are_one_span),
        cmocka_unit_test(a_missing_chunk_joins_nothing_across_it),
        cmocka_unit_test(a_merge_of_hosts_and_other_metadata),
        cmocka_unit_test(what_version_1_did_not_define_has_none_of_its_later_meaning),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
