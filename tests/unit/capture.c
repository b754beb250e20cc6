/* Captures: what goes in comes out, and damage costs only the chunks that it touches. */
#include "lib/formats/capture/layout.h"

#include "tests/unit/support/checks.h"
#include "tests/unit/support/forge.h"
#include "tests/unit/support/test.h"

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

/* The content of tests/data/version1.tbpf, so never to be changed. */
static const struct event sample[] = {
    AT(HOST, 0, .name = LITERAL("host"), .text = LITERAL("6.1.0"), .number = 1700000000000000000),
    AT(THREAD, 0, .thread = 1, .process = 1, .pid = 70, .tid = 70, .name = LITERAL("main"),
       .group = LITERAL("server")),
    AT(THREAD, 5, .thread = 2, .process = 1, .pid = 70, .tid = 71, .name = LITERAL("worker"),
       .group = LITERAL("server")),
    AT(BEGIN, 1000, .thread = 1, .name = LITERAL("outer"), .group = LITERAL("net"),
       .text = LITERAL("caf\xc3\xa9"), .origin = 0xfedcba98, .module = 4095, .cut = 1),
    AT(ASYNC_BEGIN, 1100, .thread = 1, .name = LITERAL("job"), .number = UINT64_MAX, .losses = 3),
    AT(FLOW_OUT, 1200, .thread = 1, .number = 9),
    FLUSH,
    AT(BEGIN, 2000, .thread = 1, .name = LITERAL("inner"), .scoped = true, .origin = 7,
       .has_memory = true, .memory = {2048, 100, 1}),
    AT(ARGUMENT, 2100, .thread = 1, .name = LITERAL("ratio"), .type = VALUE_DOUBLE, .real = -0.25),
    AT(ARGUMENT, 2200, .thread = 1, .name = LITERAL("s"), .type = VALUE_STRING,
       .text = LITERAL("")),
    AT(COUNTER, 2150, .thread = 2, .name = LITERAL("queue"), .number = (uint64_t)-5),
    AT(END, 5000, .thread = 1, .name = LITERAL("inner"), .scoped = true, .origin = 7,
       .has_memory = true, .memory = {4096, 150, 1}),
    FLUSH,
    AT(FLOW_IN, 6000, .thread = 2, .number = 9),
    AT(ASYNC_END, 6100, .thread = 2, .name = LITERAL("job"), .number = UINT64_MAX, .losses = 3),
    AT(LOG, 6200, .thread = 1, .type = VALUE_STRING, .text = LITERAL("line")),
    AT(END, 8000, .thread = 1, .origin = 0xfedcba98, .module = 4095),
    AT(BEGIN, 9000, .thread = 2, .name = LITERAL("late")),
    AT(END, 9500, .thread = 2),
    FLUSH,
    AT(PAUSE, 10000, .thread = 1),
    AT(INSTANT, 10100, .thread = 1, .name = LITERAL("hidden"), .paused = true),
    AT(RESUME, 10200, .thread = 1),
    AT(SNAPSHOT, 10300, .thread = 1, .name = LITERAL("why")),
    AT(UNKNOWN, 10400, .thread = 1),
    AT(GAP, 11000, .thread = 2, .number = 13, .until = START + 12000),
    AT(BLIND, 12000, .pid = 70, .module = 2, .name = LITERAL("/lib/a.so"), .text = LITERAL("late"),
       .until = START + 13000),
    AT(THREAD_EXIT, 14000, .thread = 2),
    AT(EXEC, 15000, .thread = 1),
    AT(PROCESS_EXIT, 16000, .thread = 1, .process = 1),
};

/* All that a builder was given and gave, as text. */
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

static void note_text(FILE *stream, struct text text)
{
    if (text.data)
        fprintf(stream, " '%.*s'", (int)text.size, text.data);
    else
        fputs(" -", stream);
}

static void note_event(void *state, const struct event *e)
{
    const struct notes *notes = state;
    const uint64_t numbers[] = {e->kind,
                                e->type,
                                e->scoped,
                                e->paused,
                                e->has_memory,
                                e->cut,
                                e->module,
                                e->thread,
                                e->origin,
                                e->time,
                                e->number,
                                e->process,
                                e->pid,
                                e->tid,
                                e->until,
                                e->memory.max_rss_kb,
                                e->memory.minor_faults,
                                e->memory.major_faults};

    if (!notes->with_events)
        return;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        fprintf(notes->stream, "%" PRIu64 " ", numbers[i]);
    note_text(notes->stream, e->name);
    note_text(notes->stream, e->group);
    note_text(notes->stream, e->text);
    fputc('\n', notes->stream);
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
    struct builder *builder = builder_new(&filter, sinks, COUNT_OF(sinks), START);

    for (size_t i = 0; i < count; i++) {
        if (events[i].time)
            builder_add(builder, &events[i]);
        else
            output_flush(&captured.output);
    }
    assert_int_equal(builder_finish(builder, END, "exit"), 0);
    builder_free(builder);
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
    int error = read_bytes(data, size,
                           &(struct reading){.filter = &(struct filter){.depth = 0},
                                             .sinks = &sink,
                                             .sink_count = 1,
                                             .context = &replayed,
                                             .message = note_message});

    fclose(replayed.stream);
    return error;
}

TEST(version_1_is_read_for_good)
{
    int fd = open("tests/data/version1.tbpf", O_RDONLY);
    size_t size;

    assert_true(fd >= 0);
    char *kept = read_whole(fd, &size);
    record(sample, COUNT_OF(sample));
    assert_int_equal(replay(kept, size, true), 0);
    assert_string_equal(replayed.text, live.text);
    assert_contains(replayed.text, "outer in 70: whole\narrow 70->71\n");
    assert_contains(replayed.text, "job in 70: whole\n");
    free(kept);
    close(fd);
}

static struct text random_text(uint64_t *seed, size_t limit)
{
    static char bytes[2 * TEXT_MAX_BYTES];

    for (size_t i = 0; !bytes[sizeof bytes - 1]; i++)
        bytes[i] = (char)(1 + random_below(seed, 255));
    uint32_t roll = random_below(seed, 20);
    if (roll < 18)
        return (struct text){roll % 3 ? bytes : NULL, roll % 3 ? roll / 3 : 0};
    return (struct text){bytes + random_below(seed, TEXT_MAX_BYTES), limit - roll % 2};
}

static uint64_t random_number(uint64_t *seed)
{
    return random_below(seed, 2) ? 0 : random_bits(seed) >> random_below(seed, 64);
}

static struct event random_event(uint64_t *seed)
{
    struct event event = {.kind = random_below(seed, EVENT_SWITCH_GAP + 1)};

    event.type = random_below(seed, event.kind == EVENT_COUNTER ? 2 : 3);
    event.scoped = random_below(seed, 2);
    event.paused = random_below(seed, 2);
    event.has_memory = random_below(seed, 2);
    event.cut = (uint8_t)random_number(seed);
    event.module = random_number(seed) % MAX_MODULES;
    event.thread = random_below(seed, 2) ? random_below(seed, 4) : (uint32_t)random_number(seed);
    event.origin = (uint32_t)random_number(seed);
    event.time = START + random_number(seed) / 4;
    event.number = random_number(seed);
    event.name = random_text(seed, event.kind == EVENT_BLIND ? TEXT_MAX_BYTES : NAME_MAX_BYTES);
    event.group = random_text(seed, NAME_MAX_BYTES);
    event.text = random_text(seed, TEXT_MAX_BYTES);
    event.memory.max_rss_kb = random_number(seed);
    event.memory.minor_faults = random_number(seed);
    event.memory.major_faults = random_number(seed);
    event.process = (uint32_t)random_number(seed);
    event.pid = (uint32_t)random_number(seed);
    event.tid = (uint32_t)random_number(seed);
    event.until = random_number(seed) / 2;
    return event;
}

static struct event many[40000];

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
        uint64_t seed = run;

        for (size_t i = 0; i < 8000; i++)
            many[i] = random_event(&seed);
        check_round_trip(8000);
        assert_true(file.chunk_count > 3);
    }
}

TEST(more_kinds_of_event_than_slots)
{
    for (uint32_t i = 0; i < COUNT_OF(many); i++)
        many[i] = (struct event){.time = START, .origin = i};
    check_round_trip(COUNT_OF(many));
}

TEST(spans_on_interleaved_threads_take_few_bytes)
{
    uint64_t seed = 1;

    for (uint32_t i = 0; i < COUNT_OF(many); i++)
        many[i] = (struct event){.kind = i / 8 % 2 ? EVENT_END : EVENT_BEGIN,
                                 .time = START + 5000 * i + random_below(&seed, 4000),
                                 .thread = 1 + i % 8,
                                 .origin = 0xabcdef00 + i / 16 % 100,
                                 .name = TEXT("a_rather_long_name_for_a_function")};
    check_round_trip(COUNT_OF(many));
    assert_in_range(file.size, 1, 8 * COUNT_OF(many));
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
    assert_contains(replayed.text, "'host' - '6.1.0'");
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
    file.data[offsetof(struct capture_header, version)] = 2;
    assert_int_equal(replay(file.data, file.size, true), -ENOTSUP);
    assert_contains(replayed.text, "error: it is a capture of format version 2,");
}

TEST(a_newer_chunk_among_ours_is_skipped)
{
    record(sample, COUNT_OF(sample));
    file.data[file.chunks[2] + offsetof(struct chunk_header, version)] = 2;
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
    char long_name[6 + 256] = "\x11\0\x80\x01\x81\x04";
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
                     "\x13\0\x80\x80\x40\x07"                     /* field 20 */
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
        cmocka_unit_test(every_field_of_any_event_comes_back),
        cmocka_unit_test(more_kinds_of_event_than_slots),
        cmocka_unit_test(spans_on_interleaved_threads_take_few_bytes),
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
