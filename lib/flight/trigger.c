#include "lib/flight/trigger.h"

#include "lib/base/units.h"
#include "lib/model/filter.h"

#include <stdio.h>

const char *trigger_parse(struct trigger *trigger, const char *spec)
{
    const char *sign = strrchr(spec, '>'); /* the last, since a name can be operator> */

    if (!sign)
        return "has no '>'; write GLOB>TIME in quotes, or the shell takes it for a redirection";
    const char *glob = spec + strspn(spec, " ");
    const char *time = sign + 1 + strspn(sign + 1, " ");
    int size = (int)(sign - glob);

    while (size && glob[size - 1] == ' ')
        size--;
    if (size == 0)
        return "has no name before the '>'; write a span's name, or * for any";
    if (size > NAME_MAX_BYTES)
        return "has a name of over 255 bytes, which no span has; shorten it with a *";
    if (!parse_time(time, &trigger->threshold))
        return "has no valid time after the '>'; write a number and a unit: 250us, 50ms or 2s";
    trigger->time = time;
    snprintf(trigger->glob, sizeof trigger->glob, "%.*s", size, glob);
    return NULL;
}

bool trigger_matches(const struct trigger *trigger, struct text name, struct text group)
{
    const char *glob = trigger->glob;

    return filter_keeps(&(struct filter){.only = {&glob, 1}}, name, group);
}
