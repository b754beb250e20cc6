/* The command line. */
#ifndef LOADER_OPTIONS_H
#define LOADER_OPTIONS_H

#include "bpf/record.h"
#include "lib/flight/recorder.h"
#include "lib/spans/filter.h"
#include "lib/top/view.h"
#include "loader/attach/target.h"
#include "loader/outputs/outputs.h"

#define EXIT_USAGE 2

/* Which options a subcommand takes, beside the general ones. */
enum {
    TAKES_PROCESSES = 1, /* -p and -a */
    TAKES_FILE = 2,      /* as a plain word */
    TAKES_RECORDING = 4, /* those of a live trace */
    TAKES_OUTPUTS = 8,   /* -o, --max-size and the filters */
    TAKES_TRACE = 16,    /* as a plain word, with -p, --from and --to for a part of it */
    TAKES_PAIR = 32,     /* two traces as plain words, with --only, --exclude and --fail-above */
    TAKES_FLIGHT = 64,
    TAKES_TOP = 128,
};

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

/* Says what is wrong if it fails. Call options_free() either way. */
bool options_parse(struct options *options, int argc, char **argv, unsigned takes);
void options_free(struct options *options);

/* Lists the options and the formats on standard output. */
void options_print_help(unsigned takes);

#endif
