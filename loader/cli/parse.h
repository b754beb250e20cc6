/* Turns the command line into options. */
#ifndef LOADER_CLI_PARSE_H
#define LOADER_CLI_PARSE_H

#include "loader/session/options.h"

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

/* Says what is wrong if it fails, perhaps listing `subcommands`. Always call options_free(). */
bool options_parse(struct options *options, int argc, char **argv, unsigned takes,
                   const char *subcommands);
void options_free(struct options *options);

/* Lists the options and the formats on standard output. */
void options_print_help(unsigned takes);

#endif
