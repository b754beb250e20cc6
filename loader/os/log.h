/* Messages on standard error, from any thread. Whatever they quote is made safe for a terminal. */
#pragma once

#include "lib/base/units.h"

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
void log_text(enum log_level level, const char *line);
#define log_line(level, ...) log_text(level, string_format(__VA_ARGS__).text)
#define log_error(...) log_line(LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) log_line(LEVEL_WARN, __VA_ARGS__)
#define log_info(...) log_line(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LEVEL_DEBUG, __VA_ARGS__)

/* An error, as an expression that is false, for a function to return. */
#define log_failure(...) (log_error(__VA_ARGS__), false)
/* At any level. */
void log_print(const char *prefix, const char *line);
#define log_always(...) log_print("", string_format(__VA_ARGS__).text)

/* Shows a line that the next message overwrites; NULL takes it away. */
void log_status(const char *line);
