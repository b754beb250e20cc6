#include "loader/os/log.h"

#include "lib/base/text.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_LINE 2048
#define ERASE_LINE "\r\033[K"

static enum log_level threshold = LEVEL_INFO;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool status_shown;

bool log_set_level(enum log_level level)
{
    const char *wanted = getenv(LOG_LEVEL_VARIABLE);

    threshold = level;
    if (!wanted || !*wanted || log_level_parse(wanted, &threshold))
        return true;
    log_error(LOG_LEVEL_UNKNOWN, wanted);
    return false;
}

bool log_enabled(enum log_level level)
{
    return level <= threshold;
}

__attribute__((format(printf, 2, 0))) static void print(const char *prefix, const char *format,
                                                        va_list arguments)
{
    char line[MAX_LINE];
    char printable[PRINTABLE_SIZE(MAX_LINE)];

    vsnprintf(line, sizeof line, format, arguments);
    text_printable(text_of(line), printable, sizeof printable);
    pthread_mutex_lock(&lock);
    fprintf(stderr, "%s%s%s\n", status_shown ? ERASE_LINE : "", prefix, printable);
    status_shown = false;
    pthread_mutex_unlock(&lock);
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const prefixes[] = {"tracebpf: error: ", "tracebpf: warning: ", "",
                                           "tracebpf: debug: "};
    va_list arguments;

    if (!log_enabled(level))
        return;
    va_start(arguments, format);
    print(prefixes[level], format, arguments);
    va_end(arguments);
}

void log_always(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print("", format, arguments);
    va_end(arguments);
}

void log_status(const char *line)
{
    pthread_mutex_lock(&lock);
    if (line || status_shown)
        fprintf(stderr, ERASE_LINE "%s", line ? line : "");
    status_shown = line != NULL;
    pthread_mutex_unlock(&lock);
}
