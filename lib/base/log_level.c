#include "lib/base/log_level.h"

#include <strings.h>

bool log_level_parse(const char *name, enum log_level *level)
{
    static const char *const names[] = {"error", "warn", "info", "debug"};

    for (enum log_level named = LEVEL_ERROR; named <= LEVEL_DEBUG; named++) {
        if (strcasecmp(name, names[named]) == 0) {
            *level = named;
            return true;
        }
    }
    return false;
}
