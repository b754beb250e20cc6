/* The schema of events, and the code that goes by it: the codec and event_copy(). */
#include "lib/stream/codec.h"
#include "tests/unit/support/checks.h"
#include "tests/unit/support/random.h"

#define ROUNDS 100 /* events of each kind */

/*
 * An event of each kind, with no member left at zero but those that the kind does not use. Members
 * are given by position, so that this fails to compile once a struct gains one.
 */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wmissing-field-initializers"
/* clang-format off */
#define U32 UINT32_MAX
#define U64 UINT64_MAX
#define STRING {"string", 6}
#define UNASSIGNED {NULL, 0}
#define VALUE {VALUE_STRING, {-1}, STRING}
#define EDGE {STRING, STRING, STRING, NULL} /* readings are no part of the schema */
#define SUMS {U64, U64, U64}
#define FULL(what, member, ...)                                                             \
    do {                                                                                    \
        static const __typeof__((struct event){0}.member) full = __VA_ARGS__;               \
        check_covered(EVENT_##what, &full, sizeof full);                                    \
    } while (0)
/* clang-format on */

static bool is_checked[EVENT_KIND_COUNT];

/* Copying only what the schema lists must give the whole struct. Static padding is zero. */
static void check_covered(enum event_kind kind, const void *full, size_t size)
{
    static struct event from, to;

    memset(&from, 0, sizeof from);
    memset(&to, 0, sizeof to);
    memcpy(&from.description, full, size);
    for (const struct member *member = schema_members(kind); member->type; member++) {
        assert_true(member->offset + member->size <= offsetof(struct event, description) + size);
        if (member->type == MEMBER_STRING)
            *member_string(&to, member) = *member_string(&from, member);
        else
            member_set(&to, member, member_get(&from, member));
    }
    if (memcmp(&to.description, full, size) != 0)
        fail_msg("the schema lacks a member of kind %d", kind);
    is_checked[kind] = true;
}

static void check_markers(void)
{
    FULL(BEGIN, begin, {EDGE, U64, U64, U32, true, true});
    FULL(END, end, {EDGE, U32, true});
    FULL(ARGUMENT, argument, {STRING, VALUE, OWNER_NEXT_MARKER});
    FULL(ASYNC_BEGIN, async, {STRING, STRING, VALUE, U64, U32, true, true});
    FULL(ASYNC_END, async, {STRING, STRING, VALUE, 0, U32, false, false});
    FULL(ASYNC_ENTER, async, {STRING, STRING, VALUE, 0, U32, false, false});
    FULL(ASYNC_LEAVE, leave, {true});
    FULL(INSTANT, instant, {STRING, STRING});
    FULL(LOG, log, STRING);
    FULL(COUNTER, counter, {STRING, STRING, {VALUE_DOUBLE, {-1}, UNASSIGNED}});
    FULL(FLOW_OUT, flow, {U64, true});
    FULL(FLOW_IN, flow, {U64, true});
    FULL(SNAPSHOT, snapshot, STRING);
    FULL(PAIRED_BEGIN, paired_begin, {EDGE, U64, U64, U32});
    FULL(PAIRED_END, paired_end, {EDGE, U32, ACROSS_GAP, true});
    FULL(ASYNC_SPAN, async_span, {STRING, STRING, VALUE, U64, ACROSS_GAP, UINT32_MAX});
    FULL(MAKE_ASYNC, async, {STRING, STRING, VALUE, 0, U32, false, false});
    FULL(THREAD_NAME, thread_name, STRING);
}

static void check_metadata(void)
{
    FULL(THREAD, description,
         {STRING, STRING, STRING, U32, U32, U32, U32, U32, U32, true, true, true, true, true});
    FULL(GAP, gap, {U64, U64});
    FULL(THREAD_EXIT, thread_exit, {true});
    FULL(PROCESS_EXIT, process_exit, {U32, U32, U32});
    FULL(BLIND, blind, {STRING, STRING, U64, U32, true});
    FULL(HOST, host, {STRING, STRING, U64, true});
    FULL(OFF_CPU, cpu_switch, {U64, U32, ACTIVITY_SLEEPING});
    FULL(ON_CPU, cpu_switch, {U64, U32, ACTIVITY_UNKNOWN});
    FULL(WAKE, waker, {U32, U32, U32, STRING});
    FULL(WAIT, wait, {U64, U64});
    FULL(STACK, stack, {STRING, STRING, STRING, U32});
    FULL(STACK_PENDING, stack, {UNASSIGNED, UNASSIGNED, UNASSIGNED, U32});
    FULL(SAMPLE, sample, {U64, U64, U32});
    FULL(HOLD, hold, {{STRING, STRING, U32, U32}, STRING, U64, U64, U32, true, true});
    FULL(STALL, stall, {{STRING, STRING, U32, U32}, U64, STALL_IDLE_CPU});
    FULL(DEADLOCK, deadlock, {STRING, STRING, STRING, U64, U32, U32, U32, U32, true});
    FULL(SCHED_GAP, gap, {U64, U64});
    FULL(SLICE_CHECKPOINT, slice_checkpoint, {SUMS, U64, U64, U32, true, true});
    FULL(SPAN_CHECKPOINT, span_checkpoint, {SUMS, U64, true});
    FULL(TICK, tick, {U64});
    FULL(UNFIRED, unfired, {STRING, U64});
    FULL(OPTIONS, options, STRING);
    FULL(SKIPPED, skipped, {U64, U64});
    FULL(CGROUP, cgroup, STRING);
}
#pragma GCC diagnostic pop

TEST(the_schema_has_every_member_of_every_kind)
{
    const enum event_kind without_members[] = {EVENT_UNKNOWN, EVENT_PAUSE,   EVENT_RESUME,
                                               EVENT_SILENT,  EVENT_DROPPED, EVENT_EXEC};

    check_markers();
    check_metadata();
    for (size_t i = 0; i < COUNT_OF(without_members); i++)
        check_covered(without_members[i], "", 0);
    for (size_t kind = 0; kind < EVENT_KIND_COUNT; kind++)
        assert_int_equal(is_checked[kind], schema_members(kind) != NULL);
}

static char *printed(const struct event *event)
{
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);

    print_event(file, event);
    fclose(file);
    return text;
}

static void assert_same_event(const struct event *actual, const struct event *expected)
{
    char *texts[] = {printed(actual), printed(expected)};

    assert_string_equal(texts[0], texts[1]);
    free(texts[0]);
    free(texts[1]);
}

static bool lies_in(const void *data, size_t size, const char *storage, size_t storage_size)
{
    return !data ||
           (size <= storage_size && (uintptr_t)data - (uintptr_t)storage <= storage_size - size);
}

TEST(a_copy_of_any_event_borrows_only_from_its_own_storage)
{
    uint64_t seed = 1;

    for (int i = 0; i < ROUNDS * EVENT_KIND_COUNT; i++) {
        struct measurements readings;
        struct event event = random_event(&seed, random_kind(&seed), &readings);
        size_t size = event_storage_size(&event);
        char *storage = malloc(size + !size);
        struct event copy = event_copy(&event, storage);

        assert_same_event(&copy, &event);
        assert_true(size % 8 == 0);
        assert_true(size <= sizeof(struct event_storage) || event_is_resolved(&event));
        assert_true(lies_in(event_readings(&copy), sizeof readings, storage, size));
        for (const struct member *member = schema_members(copy.kind); member->type; member++) {
            if (member->type == MEMBER_STRING)
                assert_true(lies_in(member_string(&copy, member)->data,
                                    member_string(&copy, member)->size, storage, size));
        }
        free(storage);
    }
}

static struct encoder encoder;
static struct decoder decoder;
static struct event events[ROUNDS * EVENT_KIND_COUNT];

/* A third of them are an earlier one again, with its token. */
static void invent_events(uint64_t *seed)
{
    static struct measurements readings[COUNT_OF(events)];

    for (uint32_t i = 0; i < COUNT_OF(events); i++) {
        events[i] = random_event(seed, random_kind(seed), &readings[i]);
        events[i].token = random_below(seed, 2) ? i : 0;
        if (i < 8 || random_below(seed, 3))
            continue;

        uint64_t time = events[i].time;
        events[i] = events[i - 1 - random_below(seed, 8)];
        events[i].time = time;
        events[i].thread = events[i - 1].thread + (random_below(seed, 4) == 0);
    }
}

TEST(any_event_is_decoded_as_it_was_encoded)
{
    static char payload[4 * MIB];
    struct decoder_slot *slot;
    uint64_t seed = 1;

    /* The second payload must owe nothing to the first. */
    for (int round = 0; round < 2; round++) {
        char *end = payload;

        invent_events(&seed);
        encoder_start(&encoder);
        for (size_t i = 0; i < COUNT_OF(events); i++) {
            char *record = end;

            end = encode_event(&encoder, payload, record, &events[i], i % 16 == 0);
            assert_in_range(end - record, 2, max_record_size(&events[i]));
        }
        decoder_start(&decoder, payload, (size_t)(end - payload));
        for (size_t i = 0; i < COUNT_OF(events); i++) {
            enum decoded decoded = decoder_next(&decoder, &slot);

            assert_true(i % 16 == 0 ? decoded == DECODED_REPEAT : decoded <= DECODED_EVENT);

            struct event event = decoder_event(&decoder, slot);
            assert_same_event(&event, &events[i]);
        }
        assert_int_equal(decoder_next(&decoder, &slot), DECODED_ALL);
    }
}

TEST(a_record_cannot_pass_the_schedulers_times_off_as_readings)
{
    const struct measurements readings = {(1U << MEASUREMENT_COUNT) - 1, {0}};
    char payload[MAX_RECORD];
    struct decoder_slot *slot;

    encoder_start(&encoder);

    char *end =
        encode_event(&encoder, payload, payload,
                     &(struct event){.kind = EVENT_END, .end.edge.readings = &readings}, false);
    decoder_start(&decoder, payload, (size_t)(end - payload));
    assert_int_equal(decoder_next(&decoder, &slot), DECODED_EVENT);
    assert_int_equal(slot->event.edge.readings->known, readings.known & ~SCHED_MEASUREMENTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_schema_has_every_member_of_every_kind),
        cmocka_unit_test(a_copy_of_any_event_borrows_only_from_its_own_storage),
        cmocka_unit_test(any_event_is_decoded_as_it_was_encoded),
        cmocka_unit_test(a_record_cannot_pass_the_schedulers_times_off_as_readings),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
