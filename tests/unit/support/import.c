#include "tests/unit/support/import.h"

#include "lib/formats/formats.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

char import_messages[4096];

static void on_message(__attribute__((unused)) void *context, enum message_kind kind,
                       const char *text)
{
    size_t used = strlen(import_messages);

    snprintf(import_messages + used, sizeof import_messages - used, "%s: %s\n",
             kind == MESSAGE_ERROR ? "error" : "warning", text);
}

int import_bytes(const char *data, size_t size, const struct sink *sink)
{
    struct reading reading = {.setup = trace_open(NULL, sink, sink != NULL),
                              .observer.message = on_message};
    int fd = memfd_create("json", 0);

    import_messages[0] = 0;
    assert_int_equal(pwrite(fd, data, size, 0), size);
    int error = read_trace(fd, &reading);
    if (error)
        free(reading.setup.sinks[1].state);
    trace_close();
    close(fd);
    return error;
}

static void import_quoted(const char *json, int expected)
{
    char *copy = strdup(json);

    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    int error = import_bytes(copy, strlen(copy), NULL);
    free(copy);
    if (error != expected)
        fail_msg("got %d for %.200s\n%s", error, json, import_messages);
}

const char *import_json(const char *json)
{
    import_quoted(json, 0);
    return trace.log;
}

const char *import_refused(const char *json)
{
    import_quoted(json, -EINVAL);
    return import_messages;
}
