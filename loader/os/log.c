#include "loader/os/log.h"

#include "lib/base/text.h"

#include <pthread.h>

#include <stdio.h>
#include <stdlib.h>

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
    return log_failure(LOG_LEVEL_UNKNOWN, wanted);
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

void log_print(const char *prefix, const char *line)
{
    pthread_mutex_lock(&lock);
    put(string_format("%s%s%.4500s\n", status_shown ? ERASE_LINE : "", prefix,
                      printable(text_of(line)).text)
            .text);
    status_shown = false;
    pthread_mutex_unlock(&lock);
}

void log_text(enum log_level level, const char *line)
{
    static const char *const prefixes[] = {"tracebpf: error: ", "tracebpf: warning: ", "",
                                           "tracebpf: debug: "};

    if (log_enabled(level))
        log_print(prefixes[level], line);
}

void log_status(const char *line)
{
    pthread_mutex_lock(&lock);
    if (line || status_shown)
        put(string_format(ERASE_LINE "%s", line ? line : "").text);
    status_shown = line != NULL;
    pthread_mutex_unlock(&lock);
}
