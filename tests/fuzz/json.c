/* Any bytes as Chrome JSON: they are refused with a message, or give well-formed outputs. */
#include "lib/formats/formats.h"
#include "tests/unit/support/checks.h"

#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void on_message(void *errors, enum message_kind kind, const char *text)
{
    REQUIRE(is_safe_text(text));
    *(int *)errors += kind == MESSAGE_ERROR;
}

static void on_event(__attribute__((unused)) void *state, const struct event *event)
{
    require_valid_event(event);
}

static void on_span(__attribute__((unused)) void *state, const struct span *span)
{
    REQUIRE(span->begin < span->end && span->self <= span->duration);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct sink_ops checks = {.event = on_event, .span = on_span};
    struct captured chrome, csv;
    struct sink sinks[] = {
        capture_start(&chrome, &chrome_format), capture_start(&csv, &csv_format), {&checks, NULL}};
    int errors = 0;
    struct reading reading = {.setup = {&(struct filter){.depth = 0}, sinks, .sink_count = 3},
                              .observer = {on_message, .context = &errors}};
    int fd = memfd_create("json", 0);

    REQUIRE(pwrite(fd, data, size, 0) == (ssize_t)size);
    int error = read_trace(fd, &reading);
    char *json = capture_finish(&chrome);
    char *table = capture_finish(&csv);

    REQUIRE(error ? errors == 1 : errors == 0 && is_json(json) && is_safe_csv(table));
    free(json);
    free(table);
    close(fd);
    return 0;
}
