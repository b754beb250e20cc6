#include "lib/stream/source.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void observer_say(const struct observer *observer, enum message_kind kind, const char *format, ...)
{
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (observer->message)
        observer->message(observer->context, kind, text);
}

int observer_out_of_memory(const struct observer *observer)
{
    observer_say(observer, MESSAGE_ERROR, "out of memory");
    return -ENOMEM;
}
