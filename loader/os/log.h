/* Messages on standard error, from any thread. Whatever they quote is made safe for a terminal. */
#ifndef LOADER_OS_LOG_H
#define LOADER_OS_LOG_H

#include "lib/base/log_level.h"

/* TRACEBPF_LOG_LEVEL overrides `level`. Fails if that variable names no level. */
bool log_set_level(enum log_level level);
bool log_enabled(enum log_level level);

/* Takes the messages in place of standard error, unless it is zeroed. */
struct log_writer {
    void (*write)(void *context, const char *text);
    void *context;
};

void log_set_writer(struct log_writer wanted);

/* Each prints one line. */
__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);
#define log_error(...) log_line(LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_line(LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_line(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LEVEL_DEBUG, __VA_ARGS__)

/* Without a prefix, at any level. */
__attribute__((format(printf, 1, 2))) void log_always(const char *format, ...);

/* Shows a line that the next message overwrites; NULL takes it away. */
void log_status(const char *line);

#endif
