#include "loader/os/log.h"

#include "lib/base/text.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_LINE 2048
#define MAX_PREFIX 32
#define ERASE_LINE "\r\033[K"

static enum log_level threshold = LEVEL_INFO;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool status_shown;
static struct log_writer writer;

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

void log_set_writer(struct log_writer wanted)
{
    pthread_mutex_lock(&lock);
    writer = wanted;
    pthread_mutex_unlock(&lock);
}

/* Call it with the lock held. */
static void put(const char *text)
{
    if (writer.write)
        writer.write(writer.context, text);
    else
        fputs(text, stderr);
}

__attribute__((format(printf, 2, 0))) static void print(const char *prefix, const char *format,
                                                        va_list arguments)
{
    char line[MAX_LINE];
    char printable[PRINTABLE_SIZE(MAX_LINE)];
    char whole[sizeof printable + MAX_PREFIX];

    vsnprintf(line, sizeof line, format, arguments);
    text_printable(text_of(line), printable, sizeof printable);
    pthread_mutex_lock(&lock);
    snprintf(whole, sizeof whole, "%s%s%s\n", status_shown ? ERASE_LINE : "", prefix, printable);
    put(whole);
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
    char whole[MAX_LINE];

    snprintf(whole, sizeof whole, ERASE_LINE "%s", line ? line : "");
    pthread_mutex_lock(&lock);
    if (line || status_shown)
        put(whole);
    status_shown = line != NULL;
    pthread_mutex_unlock(&lock);
}
