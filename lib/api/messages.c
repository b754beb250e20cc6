#include "lib/api/messages.h"

#include "lib/base/log_level.h"
#include "lib/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_MESSAGE 1280

void messages_settle_mask(struct tracebpf_sink *sink)
{
    const char *wanted = secure_getenv(LOG_LEVEL_VARIABLE);
    enum log_level level;

    if (!sink->log_mask)
        sink->log_mask = TRACEBPF_MESSAGE_ERROR | TRACEBPF_MESSAGE_WARNING;
    if (!wanted || !*wanted)
        return;
    if (log_level_parse(wanted, &level))
        sink->log_mask = (UINT64_C(2) << level) - 1;
    else
        messages_send(sink, TRACEBPF_MESSAGE_WARNING, LOG_LEVEL_UNKNOWN, wanted);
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
