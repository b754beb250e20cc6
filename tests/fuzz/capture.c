/* Any bytes as a capture, mostly with true checksums, into every writer. */
#include "lib/formats/capture/layout.h"

#include "tests/unit/support/checks.h"
#include "tests/unit/support/forge.h"

#define MAX_FORMATS 24

struct outcome {
    unsigned errors, finished;
    uint64_t events, markers;
};

static void on_message(void *context, enum message_kind kind, const char *text)
{
    REQUIRE(is_safe_text(text));
    ((struct outcome *)context)->errors += kind == MESSAGE_ERROR;
}

static void check_text(struct text text, size_t limit)
{
    REQUIRE(text.size <= limit && (text.data ? !memchr(text.data, 0, text.size) : !text.size));
}

static void on_event(void *state, const struct event *event)
{
    check_text(event->name, event->kind == EVENT_BLIND ? TEXT_MAX_BYTES : NAME_MAX_BYTES);
    check_text(event->group, NAME_MAX_BYTES);
    check_text(event->text, TEXT_MAX_BYTES);
    REQUIRE(event->module < MAX_MODULES && event->until <= INT64_MAX);
    ((struct outcome *)state)->markers += event->kind < EVENT_THREAD && !event->extra;
    if (event->kind == EVENT_SKIPPED || event->kind == EVENT_SKIPPED_ARGUMENTS)
        ((struct outcome *)state)->markers += event->number;
}

static void on_finish(void *state, const struct report *report)
{
    struct outcome *outcome = state;

    outcome->finished++;
    outcome->events = report->totals->events;
}

static void check_file(const struct format *format, struct captured *captured, bool is_trace)
{
    char *file = capture_finish(captured);

    if (is_trace && (format == &chrome_format || format == &stats_format || format == &snpe_format))
        REQUIRE(is_json(file));
    if (is_trace && format == &csv_format)
        REQUIRE(is_safe_csv(file));
    if (format == &summary_format)
        REQUIRE(is_safe_text(file));
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct sink_ops ops = {.event = on_event, .finish = on_finish};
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
    if (size % 8 != 7)
        forge_checksums(file, size);
    for (; formats[count]; count++)
        sinks[count] = capture_start(&captured[count], formats[count]);
    sinks[count] = (struct sink){&ops, &outcome};
    int error = read_bytes(file, size,
                           &(struct reading){.filter = &(struct filter){.depth = 0},
                                             .sinks = sinks,
                                             .sink_count = count + 1,
                                             .context = &outcome,
                                             .message = on_message});
    REQUIRE(outcome.errors == (error != 0) && outcome.finished == (error == 0));
    REQUIRE(outcome.events == outcome.markers);
    for (size_t i = 0; i < count; i++)
        check_file(formats[i], &captured[i], !error);
    free(file);
    return 0;
}
