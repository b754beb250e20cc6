/* What the user asked for. cli/ fills it in. */
#ifndef LOADER_OPTIONS_H
#define LOADER_OPTIONS_H

#include "bpf/record.h"
#include "lib/flight/recorder.h"
#include "lib/spans/filter.h"
#include "lib/top/view.h"
#include "loader/attach/target.h"
#include "loader/outputs/destination.h"

#define EXIT_USAGE 2

struct words {
    const char **words;
    size_t count;
};

struct options {
    struct target target;
    struct destination outputs[MAX_OUTPUTS];
    size_t output_count;
    struct filter filter;
    uint64_t duration, max_size, buffer_size;
    const char *user;
    struct words traces, offsets;
    uint64_t stacks; /* the threshold, or 0 */
    struct settings settings;
    unsigned inject;
    bool start_paused;
    bool has_limit;
    double limit_percent;
    struct flight_rules flight;
    struct view view; /* top */
    uint64_t interval;
    bool help, version;
};

#endif
