/* The wire format. The real importer judges its meaning, in tests/e2e/test_perfetto.py. */
#include "tests/unit/support/written.h"

#include <zlib.h>

#define MAX_BATCH (512 * KIB)

struct field {
    uint64_t number, value;
    struct text bytes;
};

/* What a reader of the file knows. Events are logged as "TYPE TIME TRACK NAME". */
static struct {
    FILE *file;
    char *log;
    size_t log_size, restarts, definitions;
    char names[20000][16];
    uint64_t tracks[16];
    size_t track_count;
} seen;

static uint64_t take_varint(struct text *text)
{
    uint64_t value = 0;

    for (int shift = 0;; shift += 7) {
        assert_true(text->size > 0 && shift < 64);
        unsigned char byte = *text->data++;
        text->size--;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
}

static struct field take_field(struct text *text)
{
    uint64_t tag = take_varint(text);
    struct field field = {.number = tag >> 3, .value = tag % 8 == 1 ? 8 : take_varint(text)};

    if (tag % 8) {
        assert_true(field.value <= text->size);
        field.bytes = (struct text){text->data, field.value};
        *text = (struct text){text->data + field.value, text->size - field.value};
    }
    return field;
}

static struct field find(struct text message, uint64_t number)
{
    while (message.size) {
        struct field field = take_field(&message);
        if (field.number == number)
            return field;
    }
    return (struct field){0};
}

static void read_names(struct text interned)
{
    while (interned.size) {
        struct field entry = take_field(&interned);
        struct text name = find(entry.bytes, 2).bytes;
        uint64_t id = find(entry.bytes, 1).value;

        assert_in_range(id, 1, COUNT_OF(seen.names) - 1);
        snprintf(seen.names[id], sizeof seen.names[id], "%.*s", (int)name.size, name.data);
        seen.definitions++;
    }
}

/* Tracks are numbered in the order of their descriptions. */
static size_t track_number(uint64_t uuid)
{
    size_t number = 0;

    while (number < seen.track_count && seen.tracks[number] != uuid)
        number++;
    return number;
}

static void read_packet(struct text packet)
{
    struct text event = find(packet, 11).bytes;
    uint64_t uuid = find(find(packet, 60).bytes, 1).value;

    if (find(packet, 13).value & 1) {
        memset(seen.names, 0, sizeof seen.names);
        seen.restarts++;
    }
    read_names(find(packet, 12).bytes);
    if (uuid && track_number(uuid) == seen.track_count)
        seen.tracks[seen.track_count++] = uuid;
    if (!event.size)
        return;
    size_t track = track_number(find(event, 11).value);
    assert_true(track < seen.track_count);
    fprintf(seen.file, "%c %" PRIu64 " %zu %s\n", "fBEIC"[find(event, 9).value],
            find(packet, 8).value - LEAD_IN, track, seen.names[find(event, 10).value]);
}

static void read_packets(struct text file)
{
    static Bytef batch[MAX_BATCH];

    while (file.size) {
        struct text packet = take_field(&file).bytes;
        struct text packed = find(packet, 50).bytes;
        uLongf size = sizeof batch;

        if (!packed.size) {
            read_packet(packet);
            continue;
        }
        assert_true(packed.data < (char *)batch || packed.data >= (char *)batch + sizeof batch);
        assert_int_equal(uncompress(batch, &size, (const Bytef *)packed.data, packed.size), Z_OK);
        read_packets((struct text){(char *)batch, size});
    }
}

static const char *read_file(const char *file)
{
    free(seen.log);
    memset(&seen, 0, sizeof seen);
    seen.file = open_memstream(&seen.log, &seen.log_size);
    read_packets((struct text){file, written.size});
    fclose(seen.file);
    return seen.log;
}

TEST(a_flush_writes_whole_packets_and_names_are_sent_once)
{
    written_start(&perfetto_format, NULL);
    leaf(10, 20, "a\xff");
    assert_string_equal(read_file(written_so_far()), "B 10 0 a\ufffd\nE 20 0 \n");
    leaf(30, 40, "a\xff");
    INSTANT(50, "tick");
    COUNTER(60, "queue", INT(0));
    assert_string_equal(read_file(written_finish(100)),
                        "B 10 0 a\ufffd\nE 20 0 \nB 30 0 a\ufffd\nE 40 0 \nI 50 0 tick\nC 60 2 \n");
    assert_int_equal(seen.definitions, 3); /* with the group */
}

TEST(overlapping_async_spans_take_separate_tracks)
{
    written_start(&perfetto_format, NULL);
    ASYNC(BEGIN, 10, "job", INT(1));
    ASYNC(BEGIN, 20, "job", INT(2));
    ASYNC(END, 30, "job", INT(1));
    ASYNC(BEGIN, 35, "job", INT(3));
    ASYNC(END, 40, "job", INT(2));
    ASYNC(END, 50, "job", INT(3));
    assert_string_equal(read_file(written_finish(100)),
                        "B 10 1 job\nE 30 1 \nB 20 2 job\nE 40 2 \nB 35 1 job\nE 50 1 \n");
}

TEST(names_stay_right_when_their_table_starts_afresh)
{
    char name[16], line[64];

    written_start(&perfetto_format, NULL);
    for (int i = 1; i <= 40000; i++) {
        snprintf(name, sizeof name, "n%d", i % 20000);
        leaf(US(i), US(i) + 1, name);
    }
    const char *at = read_file(written_finish(SECOND));
    for (int i = 1; i <= 40000; i++) {
        int size = snprintf(line, sizeof line, "B %d000 0 n%d\nE %d001 0 \n", i, i % 20000, i);
        assert_memory_equal(at, line, size);
        at += size;
    }
    assert_int_equal(seen.restarts, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flush_writes_whole_packets_and_names_are_sent_once),
        cmocka_unit_test(overlapping_async_spans_take_separate_tracks),
        cmocka_unit_test(names_stay_right_when_their_table_starts_afresh),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
