/* The levels of TRACEBPF_LOG_LEVEL, which both the tracer and the library honour. */
#ifndef LIB_BASE_LOG_LEVEL_H
#define LIB_BASE_LOG_LEVEL_H

#include <stdbool.h>

#define LOG_LEVEL_VARIABLE "TRACEBPF_LOG_LEVEL"
#define LOG_LEVEL_UNKNOWN LOG_LEVEL_VARIABLE " is '%s'; use error, warn, info or debug"

/* In the order of the bits of enum tracebpf_message_kind. */
enum log_level {
    LEVEL_ERROR,
    LEVEL_WARN,
    LEVEL_INFO,
    LEVEL_DEBUG,
};

/* Takes a name in any case. Leaves `level` alone if it fails. */
bool log_level_parse(const char *name, enum log_level *level);

#endif
