/*
 * Any bytes as a capture of either version, mostly with true checksums, into every writer. The
 * input's size chooses whether it is read as version 1, and whether it is merged with itself.
 */
#include "lib/formats/capture/capture.h"

#include "tests/unit/support/checks.h"
#include "tests/unit/support/forge.h"

#include <sys/mman.h>
#include <unistd.h>

#define MAX_FORMATS 24

struct outcome {
    unsigned errors, warnings, finished;
    uint64_t events, markers;
};

static void on_message(void *context, enum message_kind kind, const char *text)
{
    /* A merge may quote a host's name as it is, which the command and the library both escape. */
    REQUIRE(is_safe_text(text) || strstr(text, "both trace pid"));
    ((struct outcome *)context)->errors += kind == MESSAGE_ERROR;
    ((struct outcome *)context)->warnings += kind == MESSAGE_WARNING;
}

static void on_event(void *state, const struct event *event)
{
    struct outcome *outcome = state;

    require_valid_event(event);
    outcome->markers += event_markers(event);
    if (event->kind == EVENT_SKIPPED)
        outcome->markers += event->skipped.events + event->skipped.arguments;
}

static void on_finish(void *state, const struct report *report)
{
    struct outcome *outcome = state;

    outcome->finished++;
    outcome->events = report->totals->events;
}

static const struct sink_ops counting = {.event = on_event, .finish = on_finish};

static struct reading reading_into(const struct sink *sinks, size_t count, struct outcome *outcome)
{
    static const struct filter filter;

    return (struct reading){.setup = {&filter, sinks, .sink_count = count},
                            .observer = {on_message, .context = outcome}};
}

/* Whatever went in, the capture that is made of it must be sound. */
static void check_rewritten(const char *file, size_t size, uint64_t events)
{
    struct outcome outcome = {0};
    struct sink sink = {&counting, &outcome};
    struct reading reading = reading_into(&sink, 1, &outcome);

    REQUIRE(read_bytes(file, size, &reading) == 0);
    REQUIRE(!outcome.warnings && outcome.events == events);
}

static void check_file(const struct format *format, struct captured *captured,
                       const struct outcome *outcome)
{
    char *file = capture_finish(captured);
    bool is_trace = outcome->finished;

    if (is_trace && (format == &chrome_format || format == &stats_format || format == &snpe_format))
        REQUIRE(is_json(file));
    if (is_trace && format == &csv_format)
        REQUIRE(is_safe_csv(file));
    if (is_trace && format == &capture_format)
        check_rewritten(file, captured->output.written, outcome->events);
    if (format == &summary_format)
        REQUIRE(is_safe_text(file));
    free(file);
}

static int merge_with_itself(const char *file, size_t size, const struct reading *reading)
{
    struct saved_trace traces[] = {{.name = "first"}, {.name = "second", .offset = 500}};

    for (size_t i = 0; i < 2; i++) {
        traces[i].fd = memfd_create("trace", 0);
        REQUIRE(pwrite(traces[i].fd, file, size, 0) == (ssize_t)size);
    }

    int error = merge_traces(traces, 2, reading);
    close(traces[0].fd);
    close(traces[1].fd);
    return error;
}

static void mark_as_version_1(char *file, size_t size)
{
    for (size_t at = 0; at + sizeof(struct chunk_header) <= size; at++) {
        if (memcmp(file + at, CHUNK_MAGIC, strlen(CHUNK_MAGIC)) == 0)
            file[at + offsetof(struct chunk_header, version)] = 1;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct captured captured[MAX_FORMATS];
    struct sink sinks[MAX_FORMATS + 1];
    struct outcome outcome = {0};
    size_t count = 0;

    if (size == 0)
        return 0;
    char *file = malloc(size);
    REQUIRE(file);
    memcpy(file, data, size);
    file[0] = CAPTURE_MAGIC[0];
    if (size % 5 == 4)
        mark_as_version_1(file, size);
    if (size % 8 != 7)
        forge_checksums(file, size);
    for (; formats[count]; count++)
        sinks[count] = capture_start(&captured[count], formats[count]);
    sinks[count] = (struct sink){&counting, &outcome};

    struct reading reading = reading_into(sinks, count + 1, &outcome);
    int error = (size % 3 == 2 ? merge_with_itself : read_bytes)(file, size, &reading);
    REQUIRE(outcome.errors == (error != 0) && outcome.finished == (error == 0));
    REQUIRE(outcome.events == outcome.markers);
    for (size_t i = 0; i < count; i++)
        check_file(formats[i], &captured[i], &outcome);
    free(file);
    return 0;
}
