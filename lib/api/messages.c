#include "lib/api/messages.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define MAX_MESSAGE 1280

void messages_settle_mask(struct tracebpf_sink *sink)
{
    /* In the order of the kinds' bits. */
    static const char *const levels[] = {"error", "warn", "info", "debug"};
    const char *wanted = secure_getenv("TRACEBPF_LOG_LEVEL");

    if (!sink->log_mask)
        sink->log_mask = TRACEBPF_MESSAGE_ERROR | TRACEBPF_MESSAGE_WARNING;
    if (!wanted || !*wanted)
        return;
    for (size_t level = 0; level < COUNT_OF(levels); level++) {
        if (strcasecmp(wanted, levels[level]) == 0) {
            sink->log_mask = (UINT64_C(2) << level) - 1;
            return;
        }
    }
    messages_send(sink, TRACEBPF_MESSAGE_WARNING,
                  "TRACEBPF_LOG_LEVEL is '%s'; use error, warn, info or debug", wanted);
}

void messages_send(const struct tracebpf_sink *sink, enum tracebpf_message_kind kind,
                   const char *format, ...)
{
    char line[MAX_MESSAGE];
    char printable[PRINTABLE_SIZE(MAX_MESSAGE)];
    va_list arguments;

    if (!sink->log || !(sink->log_mask & kind))
        return;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    sink->log(sink->context, kind, text_printable(text_of(line), printable, sizeof printable));
}
