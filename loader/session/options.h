/* What the user asked for. cli/ fills it in. */
#pragma once

#include "bpf/record.h"
#include "lib/flight/recorder.h"
#include "lib/formats/text/top.h"
#include "lib/model/filter.h"
#include "loader/attach/target.h"
#include "loader/output/destination.h"

#define EXIT_USAGE 2

struct options {
    struct target target;
    struct filter filter;
    struct destination outputs[MAX_OUTPUTS];
    size_t output_count;
    const char *metrics; /* a live trace's Prometheus file, which is not among those; or NULL */
    uint64_t max_size;
    struct words traces, offsets; /* for report and diff */
    struct settings settings;     /* what the BPF programs are loaded with */
    struct {
        uint64_t duration, buffer_size;
        uint64_t interval;        /* of top and of the metrics */
        uint64_t stack_threshold; /* or 0 */
        double max_overhead;      /* in percent; 0 for no limit */
        bool start_paused, raw_sql;
        bool why;
        bool has_default_interval;
        bool needs_samples; /* --profile itself was given, so it is an error to get none */
    } live;
    struct {
        const char *user;
        unsigned inject;
    } launch;
    struct flight_rules flight;
    uint64_t keep; /* dumps, or 0 for all */
    struct {
        struct top_view view;
    } top;
    struct {
        bool has_limit;
        double limit_percent;
    } diff;
    struct string suggestion; /* the `command` of the filter's view */
    bool help, version;
};
