/* Captures: what goes in comes out, and damage costs only the chunks that it touches. */
#include "lib/formats/capture/capture.h"

#include "tests/unit/support/checks.h"
#include "tests/unit/support/forge.h"
#include "tests/unit/support/random.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define START 1000000
#define END 9000000
#define MAX_CHUNKS 16
#define LITERAL(string)            \
    {                              \
        string, sizeof(string) - 1 \
    }
#define AT(what, when, ...)                                     \
    {                                                           \
        .kind = EVENT_##what, .time = START + when, __VA_ARGS__ \
    }
#define FLUSH                            \
    {                                    \
        .kind = EVENT_UNKNOWN, .time = 0 \
    }

#define MEMORY(rss, minor, major)                     \
    &(const struct measurements)                      \
    {                                                 \
        7U << MEASUREMENT_MAX_RSS,                    \
        {                                             \
            [MEASUREMENT_MAX_RSS] = rss, minor, major \
        }                                             \
    }

/* The content of tests/data/version1.tbpf, so never to be changed. */
static const struct event sample[] = {
    AT(HOST, 0, .host = {LITERAL("host"), LITERAL("6.1.0"), .wall = 1700000000000000000}),
    AT(THREAD, 0, .thread = 1,
       .description = {LITERAL("main"), LITERAL("server"), .process = 1, .pid = 70, .tid = 70}),
    AT(THREAD, 5, .thread = 2,
       .description = {LITERAL("worker"), LITERAL("server"), .process = 1, .pid = 70, .tid = 71}),
    AT(BEGIN, 1000, .thread = 1, .module = 4095, .shortened = 1,
       .begin = {{LITERAL("outer"), LITERAL("net"), .text = LITERAL("caf\xc3\xa9")},
                 .origin = 0xfedcba98}),
    AT(ASYNC_BEGIN, 1100, .thread = 1, .async = {LITERAL("job"), .key.integer = -1, .losses = 3}),
    AT(FLOW_OUT, 1200, .thread = 1, .flow.id = 9),
    FLUSH,
    AT(BEGIN, 2000, .thread = 1,
       .begin = {{LITERAL("inner"), .readings = MEMORY(2048, 100, 1)},
                 .origin = 7,
                 .is_scope = true}),
    AT(ARGUMENT, 2100, .thread = 1,
       .argument = {LITERAL("ratio"), .value = {VALUE_DOUBLE, .real = -0.25}}),
    AT(ARGUMENT, 2200, .thread = 1,
       .argument = {LITERAL("s"), .value = {VALUE_STRING, .string = LITERAL("")}}),
    AT(COUNTER, 2150, .thread = 2, .counter = {LITERAL("queue"), .value.integer = -5}),
    AT(END, 5000, .thread = 1,
       .end = {{LITERAL("inner"), .readings = MEMORY(4096, 150, 1)},
               .origin = 7,
               .is_scope = true}),
    FLUSH,
    AT(FLOW_IN, 6000, .thread = 2, .flow.id = 9),
    AT(ASYNC_END, 6100, .thread = 2, .async = {LITERAL("job"), .key.integer = -1, .losses = 3}),
    AT(LOG, 6200, .thread = 1, .log = LITERAL("line")),
    AT(END, 8000, .thread = 1, .module = 4095, .end.origin = 0xfedcba98),
    AT(BEGIN, 9000, .thread = 2, .begin.edge.name = LITERAL("late")),
    AT(END, 9500, .thread = 2),
    FLUSH,
    AT(PAUSE, 10000, .thread = 1),
    AT(INSTANT, 10100, .thread = 1, .is_paused = true, .instant.name = LITERAL("hidden")),
    AT(RESUME, 10200, .thread = 1),
    AT(SNAPSHOT, 10300, .thread = 1, .snapshot = LITERAL("why")),
    AT(UNKNOWN, 10400, .thread = 1),
    AT(GAP, 11000, .thread = 2, .gap = {13, START + 12000}),
    AT(BLIND, 12000, .module = 2,
       .blind = {LITERAL("/lib/a.so"), LITERAL("late"), START + 13000, .pid = 70}),
    AT(THREAD_EXIT, 14000, .thread = 2),
    AT(EXEC, 15000, .thread = 1),
    AT(PROCESS_EXIT, 16000, .thread = 1, .process_exit.process = 1),
};

/* With `sample` before it, the content of tests/data/version2.tbpf, which has every kind. */
static const struct event more_kinds[] = {
    AT(OPTIONS, 20000, .options = LITERAL("--stacks")),
    AT(THREAD, 20000, .thread = 3,
       .description = {LITERAL("io"), LITERAL("db"), LITERAL("far"), 2, 80, 81, 8, 9, 1,
                       .has_sched = true, .is_named = true}),
    AT(SLICE_CHECKPOINT, 20100, .thread = 3,
       .slice_checkpoint = {{5, 6, 7}, 500, START + 20050, 2, .is_inferred = true}),
    AT(PAIRED_BEGIN, 20200, .thread = 3, .is_replayed = true,
       .paired_begin = {{.name = LITERAL("query")}, 40, .depth = 1}),
    AT(SPAN_CHECKPOINT, 20200, .thread = 3, .span_checkpoint = {{1, 2, 3}, 4, true}),
    AT(TICK, 21000, .thread = 3, .tick = {1400}),
    AT(OFF_CPU, 22000, .thread = 3, .cpu_switch = {2400, 2, ACTIVITY_SLEEPING}),
    AT(STACK_PENDING, 22000, .thread = 3, .stack.pid = 80),
    AT(STACK, 22000, .thread = 3, .stack = {LITERAL("read\nmain"), .pid = 80}),
    AT(WAIT, 22000, .thread = 3, .wait.until = START + 23000),
    AT(WAKE, 23000, .thread = 3, .waker = {70, 71, 3, LITERAL("worker")}),
    AT(ON_CPU, 23500, .thread = 3, .cpu_switch = {2400, .cpu = 3}),
    AT(SILENT, 23600, .thread = 3, .is_usdt = true),
    AT(ARGUMENT, 24000, .thread = 3, .is_usdt = true, .is_derived = true,
       .argument = {LITERAL("rows"), {.integer = 2}, OWNER_NEXT_END_OR_INSTANT}),
    AT(PAIRED_END, 24000, .thread = 3, .is_usdt = true,
       .paired_end = {.depth = 1, .keeps_name = true}),
    AT(DROPPED, 24100, .thread = 3, .is_usdt = true),
    AT(SCHED_GAP, 24200, .gap = {2, START + 24200}),
    AT(THREAD, 25000, .thread = 4, .description = {.process = 3, .tid = 90, .is_imported = true}),
    AT(THREAD_NAME, 25100, .thread = 4, .thread_name = LITERAL("chosen")),
    AT(BEGIN, 25200, .thread = 4, .begin = {{.name = LITERAL("range")}, .is_scope = true}),
    AT(MAKE_ASYNC, 25300, .thread = 4, .async = {LITERAL("range"), .key.integer = 1}),
    AT(ASYNC_SPAN, 26000, .thread = 4,
       .async_span = {LITERAL("load"),
                      LITERAL("disk"),
                      {VALUE_STRING, .string = LITERAL("a.ts")},
                      START + 25400,
                      NO_END,
                      0}),
    AT(THREAD_EXIT, 27000, .thread = 4, .thread_exit.is_inferred = true),
    AT(PROCESS_EXIT, 27000, .process_exit = {2, 80, 11}),
    AT(UNFIRED, 28000, .unfired = {LITERAL("app:start"), 2}),
    AT(SKIPPED, 28000, .skipped = {3, 4}),
};

/* All that a pipeline was given and gave, as text. */
struct notes {
    FILE *stream;
    char *text;
    size_t size;
    struct totals totals;
    bool with_events;
};

struct file {
    char *data;
    size_t size;
    size_t chunks[MAX_CHUNKS + 1]; /* where each starts, and then the end */
    size_t chunk_count;
};

static void note_event(void *state, const struct event *event)
{
    const struct notes *notes = state;

    if (notes->with_events)
        print_event(notes->stream, event);
}

static void note_span(void *state, const struct span *span)
{
    static const char *const flags[] = {"whole", "no begin", "no end", "gap"};

    fprintf(((struct notes *)state)->stream, "%.*s in %" PRIu32 ": %s\n", (int)span->name.size,
            span->name.data, span->tid, flags[span->incomplete]);
}

static void note_flow(void *state, const struct flow_point *from, const struct flow_point *to)
{
    fprintf(((struct notes *)state)->stream, "arrow %" PRIu32 "->%" PRIu32 "\n", from->tid,
            to->tid);
}

static void note_finish(void *state, const struct report *report)
{
    struct notes *notes = state;

    notes->totals = *report->totals;
    fprintf(notes->stream, "%" PRIu64 "..%" PRIu64 " %s\n", report->totals->start,
            report->totals->end, report->stop_reason);
}

static void note_message(void *context, enum message_kind kind, const char *text)
{
    fprintf(((struct notes *)context)->stream, "%s: %s\n",
            kind == MESSAGE_ERROR ? "error" : "warning", text);
}

static struct sink start_notes(struct notes *notes, bool with_events)
{
    static const struct sink_ops ops = {
        .event = note_event, .span = note_span, .flow = note_flow, .finish = note_finish};

    free(notes->text);
    *notes = (struct notes){.with_events = with_events};
    notes->stream = open_memstream(&notes->text, &notes->size);
    return (struct sink){&ops, notes};
}

static struct notes live, replayed;
static struct file file;

static void find_chunks(void)
{
    size_t at = sizeof(struct capture_header);
    struct chunk_header header;

    for (file.chunk_count = 0; at < file.size && file.chunk_count < MAX_CHUNKS;) {
        file.chunks[file.chunk_count++] = at;
        memcpy(&header, file.data + at, sizeof header);
        at += sizeof header + le32toh(header.size);
    }
    file.chunks[file.chunk_count] = at;
}

/* Sets `live` and `file`. */
static void record(const struct event *events, size_t count)
{
    const struct filter filter = {.depth = 0};
    struct captured captured;
    struct sink sinks[] = {capture_start(&captured, &capture_format), start_notes(&live, true)};
    struct pipeline *pipeline = pipeline_new(
        &(struct pipeline_setup){&filter, sinks, .sink_count = COUNT_OF(sinks)}, START);

    for (size_t i = 0; i < count; i++) {
        if (events[i].time)
            pipeline_add(pipeline, &events[i]);
        else
            output_flush(&captured.output);
    }
    assert_int_equal(pipeline_finish(pipeline, END, "exit"), 0);
    pipeline_free(pipeline);
    fclose(live.stream);
    output_flush(&captured.output);
    free(file.data);
    file.size = captured.output.written;
    file.data = capture_finish(&captured);
    find_chunks();
}

/* Sets `replayed`. */
static int replay(const char *data, size_t size, bool with_events)
{
    struct sink sink = start_notes(&replayed, with_events);
    struct reading reading = {.setup = {&(struct filter){.depth = 0}, &sink, .sink_count = 1},
                              .observer = {note_message, .context = &replayed}};
    int error = read_bytes(data, size, &reading);

    fclose(replayed.stream);
    return error;
}

static struct event many[40000];

static void check_kept_file(const char *path, const struct event *events, size_t count)
{
    int fd = open(path, O_RDONLY);
    size_t size;

    record(events, count);
    assert_true(fd >= 0);

    char *kept = read_whole(fd, &size);
    assert_int_equal(replay(kept, size, true), 0);
    assert_same_lines(replayed.text, live.text);
    free(kept);
    close(fd);
}

TEST(version_1_is_read_for_good)
{
    check_kept_file("tests/data/version1.tbpf", sample, COUNT_OF(sample));
    assert_contains(replayed.text, "outer in 70: whole\narrow 70->71\n");
    assert_contains(replayed.text, "job in 70: whole\n");
}

TEST(version_2_is_read_for_good)
{
    memcpy(many, sample, sizeof sample);
    memcpy(many + COUNT_OF(sample), more_kinds, sizeof more_kinds);
    check_kept_file("tests/data/version2.tbpf", many, COUNT_OF(sample) + COUNT_OF(more_kinds));
    assert_contains(replayed.text, "query in 81: whole\n");
}

static void check_round_trip(size_t count)
{
    record(many, count);
    assert_int_equal(replay(file.data, file.size, true), 0);
    assert_int_equal(replayed.size, live.size);
    assert_true(strcmp(replayed.text, live.text) == 0);
}

TEST(every_field_of_any_event_comes_back)
{
    for (uint64_t run = 1; run <= 3; run++) {
        static struct measurements readings[8000];
        uint64_t seed = run;

        for (size_t i = 0; i < 8000; i++) {
            many[i] = random_event(&seed, random_kind(&seed), &readings[i]);
            many[i].time += START;
        }
        check_round_trip(8000);
        assert_true(file.chunk_count > 3);
    }
}

TEST(more_kinds_of_event_than_slots)
{
    for (uint32_t i = 0; i < COUNT_OF(many); i++)
        many[i] = (struct event){.kind = EVENT_END, .time = START, .end.origin = i};
    check_round_trip(COUNT_OF(many));
}

TEST(spans_on_interleaved_threads_take_few_bytes)
{
    uint64_t seed = 1;

    for (uint32_t i = 0; i < COUNT_OF(many); i++) {
        struct span_edge edge = {.name = TEXT("a_rather_long_name_for_a_function")};
        uint32_t origin = 0xabcdef00 + i / 16 % 100;

        many[i] = (struct event){.kind = i / 8 % 2 ? EVENT_END : EVENT_BEGIN,
                                 .time = START + 5000 * i + random_below(&seed, 4000),
                                 .thread = 1 + i % 8};
        if (many[i].kind == EVENT_BEGIN)
            many[i].begin = (struct begin_event){edge, .origin = origin};
        else
            many[i].end = (struct end_event){edge, .origin = origin};
    }
    check_round_trip(COUNT_OF(many));
    assert_in_range(file.size, 1, 8 * COUNT_OF(many));
}

TEST(the_longest_call_stack_comes_back_whole)
{
    static char frames[MAX_STACK_BYTES + 1];

    memset(frames, 'f', MAX_STACK_BYTES);
    many[0] = (struct event){.kind = EVENT_STACK, .time = START, .stack.frames = text_of(frames)};
    check_round_trip(1);
    assert_contains(replayed.text, frames);
}

/* Markers in each chunk of the sample, the first of which is empty. */
static const uint64_t markers[] = {0, 3, 5, 6, 5, 0};

TEST(a_cut_anywhere_keeps_the_chunks_before_it)
{
    record(sample, COUNT_OF(sample));
    assert_int_equal(file.chunk_count, COUNT_OF(markers));
    for (size_t size = 1; size < file.size; size++) {
        uint64_t kept = 0;

        for (size_t i = 0; i < COUNT_OF(markers); i++)
            kept += file.chunks[i + 1] <= size ? markers[i] : 0;
        bool has_chunk = size >= file.chunks[1];
        assert_int_equal(replay(file.data, size, false), has_chunk ? 0 : -EINVAL);
        assert_int_equal(replayed.totals.events, kept);
        assert_contains(replayed.text, (has_chunk ? "no completion record" : "error: "));
    }
}

TEST(a_flipped_byte_costs_only_its_chunk)
{
    record(sample, COUNT_OF(sample));
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        for (size_t at = file.chunks[i]; at < file.chunks[i + 1]; at++) {
            file.data[at] ^= (char)(1 << at % 8);
            assert_int_equal(replay(file.data, file.size, false), 0);
            file.data[at] ^= (char)(1 << at % 8);
            assert_int_equal(replayed.totals.events, 19 - markers[i]);
            assert_int_equal(replayed.totals.events + replayed.totals.lost, 19 + 13);
            assert_contains(replayed.text, "warning: it is ");
            if (i != 3)
                assert_contains(replayed.text, "late in 71: whole");
        }
    }
}

TEST(a_damaged_file_header_costs_nothing)
{
    record(sample, COUNT_OF(sample));
    file.data[3] = 0;
    assert_int_equal(replay(file.data, file.size, true), 0);
    assert_contains(replayed.text, "damaged at byte 0");
    assert_contains(replayed.text, live.text);
}

static void remove_bytes(size_t from, size_t to)
{
    memmove(file.data + from, file.data + to, file.size - to);
    file.size -= to - from;
}

TEST(nothing_is_paired_across_missing_bytes)
{
    for (size_t kept = 0; kept < 70; kept += 23) {
        record(sample, COUNT_OF(sample));
        remove_bytes(file.chunks[2] + kept, file.chunks[3]);
        assert_int_equal(replay(file.data, file.size, false), 0);
        assert_contains(replayed.text, "lost 5 events");
        assert_contains(replayed.text, "outer in 70: gap\n");
        assert_contains(replayed.text, "(unknown) in 70: gap\n");
        assert_contains(replayed.text, "job in 70: gap\n");
        assert_contains(replayed.text, "late in 71: whole\n");
        assert_null(strstr(replayed.text, "arrow"));
    }
}

TEST(a_chunk_alone_knows_its_host_and_threads)
{
    record(sample, COUNT_OF(sample));
    remove_bytes(file.chunks[4], file.size);
    remove_bytes(file.chunks[0], file.chunks[3]);
    assert_int_equal(replay(file.data, file.size, true), 0);
    assert_contains(replayed.text, "'host' '6.1.0'");
    assert_contains(replayed.text, "'worker' 'server'");
    assert_contains(replayed.text, "late in 71: whole\n");
}

TEST(a_repeated_chunk_is_used_once)
{
    char doubled[4096];

    record(sample, COUNT_OF(sample));
    memcpy(doubled, file.data, file.chunks[3]);
    memcpy(doubled + file.chunks[3], file.data + file.chunks[2], file.size - file.chunks[2]);
    assert_int_equal(replay(doubled, file.size + file.chunks[3] - file.chunks[2], false), 0);
    assert_int_equal(replayed.totals.events, 19);
    assert_contains(replayed.text, "lost 0 events");
    assert_contains(replayed.text, "outer in 70: whole");
}

TEST(a_newer_version_is_refused_by_name)
{
    record(sample, COUNT_OF(sample));
    file.data[offsetof(struct capture_header, version)] = 3;
    assert_int_equal(replay(file.data, file.size, true), -ENOTSUP);
    assert_contains(replayed.text, "error: it is a capture of format version 3,");
}

TEST(a_newer_chunk_among_ours_is_skipped)
{
    record(sample, COUNT_OF(sample));
    file.data[file.chunks[2] + offsetof(struct chunk_header, version)] = 3;
    forge_checksums(file.data, file.size);
    assert_int_equal(replay(file.data, file.size, false), 0);
    assert_contains(replayed.text, "lost 5 events");
}

/* Puts the records in the sample's empty first chunk, with true checksums. */
static void replay_with(struct text records)
{
    char forged[8192];
    uint32_t size = htole32((uint32_t)records.size);
    char *cursor = forged;

    text_copy(&cursor, (struct text){file.data, file.chunks[1]});
    text_copy(&cursor, records);
    text_copy(&cursor, (struct text){file.data + file.chunks[1], file.size - file.chunks[1]});
    memcpy(forged + file.chunks[0] + offsetof(struct chunk_header, size), &size, sizeof size);
    forge_checksums(forged, (size_t)(cursor - forged));
    assert_int_equal(replay(forged, (size_t)(cursor - forged), false), 0);
    assert_contains(replayed.text, "outer in 70: whole");
}

TEST(invalid_records_count_as_damage)
{
    char long_name[6 + 256 + 1] = "\x11\0\x80\x05\x81\x04";
    const struct text invalid[] = {
        TEXT("\x12\0"),                                         /* a slot out of turn */
        TEXT("\x10"),                                           /* no time */
        TEXT("\x10\x01"),                                       /* a time below zero */
        TEXT("\x10\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\0"), /* an endless number */
        TEXT("\x11\0\x04\x05z\0"),                              /* a NUL in a string */
        TEXT("\x11\0\x04\x07z"),                                /* a string past the end */
        TEXT("\x11\0\x04\x04\x7f"),                             /* a reference forward */
        TEXT("\x11\0\x80\x10\x80\x40"),                         /* module 4096 */
        TEXT("\x11\0\x80\x24\x10\x04"),                         /* a counter of a string */
        TEXT("\x05\x7f"),                                       /* a record past the end */
        TEXT("\0\x01\0\x01"),                                   /* a completion past its size */
        {long_name, sizeof long_name},
    };

    memset(long_name + 6, 'n', 256);
    long_name[6 + 256] = 2 * EVENT_BEGIN;
    record(sample, COUNT_OF(sample));
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        replay_with(invalid[i]);
        assert_contains(replayed.text, "damaged at byte 60:");
        assert_int_equal(replayed.totals.events, 19);
    }
}

TEST(later_records_kinds_and_fields_are_passed_over)
{
    record(sample, COUNT_OF(sample));
    replay_with(TEXT("\x05\x02zz"                                 /* record 5 */
                     "\x11\0\x80\x04\x3c"                         /* kind 30 */
                     "\x13\0\x80\x80\x80\x80\x80\x20\x07"         /* field 40 */
                     "\x13\0\x80\x80\x80\x80\x80\x80\x40\x03z")); /* field 48 */
    assert_contains(replayed.text, "skipped 2 records of an unknown kind");
    assert_null(strstr(replayed.text, "damaged"));
    assert_int_equal(replayed.totals.events - replayed.totals.capped_by[CAP_IMPORT], 19 + 2);
    assert_int_equal(replayed.totals.capped_by[CAP_IMPORT], 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_is_read_for_good),
        cmocka_unit_test(version_2_is_read_for_good),
        cmocka_unit_test(every_field_of_any_event_comes_back),
        cmocka_unit_test(more_kinds_of_event_than_slots),
        cmocka_unit_test(spans_on_interleaved_threads_take_few_bytes),
        cmocka_unit_test(the_longest_call_stack_comes_back_whole),
        cmocka_unit_test(a_cut_anywhere_keeps_the_chunks_before_it),
        cmocka_unit_test(a_flipped_byte_costs_only_its_chunk),
        cmocka_unit_test(a_damaged_file_header_costs_nothing),
        cmocka_unit_test(nothing_is_paired_across_missing_bytes),
        cmocka_unit_test(a_chunk_alone_knows_its_host_and_threads),
        cmocka_unit_test(a_repeated_chunk_is_used_once),
        cmocka_unit_test(a_newer_version_is_refused_by_name),
        cmocka_unit_test(a_newer_chunk_among_ours_is_skipped),
        cmocka_unit_test(invalid_records_count_as_damage),
        cmocka_unit_test(later_records_kinds_and_fields_are_passed_over),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
