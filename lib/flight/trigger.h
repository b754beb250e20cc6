/* A rule such as 'request>50ms'. */
#ifndef LIB_FLIGHT_TRIGGER_H
#define LIB_FLIGHT_TRIGGER_H

#include "lib/base/text.h"

#define MAX_TRIGGERS 32

struct trigger {
    char glob[NAME_MAX_BYTES + 1];
    const char *time; /* as it was written */
    uint64_t threshold;
};

/* `spec` must outlive it. Returns NULL, or what is wrong and how to mend it. */
const char *trigger_parse(struct trigger *trigger, const char *spec);

/* By name or group, as --only does. */
bool trigger_matches(const struct trigger *trigger, struct text name, struct text group);

#endif
