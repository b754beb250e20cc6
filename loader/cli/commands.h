/* The subcommands. To add one, write its file and give it a row in EACH_COMMAND. */
#ifndef LOADER_CLI_COMMANDS_H
#define LOADER_CLI_COMMANDS_H

#include "loader/cli/parse.h"

struct command {
    const char *name;                    /* NULL for the one that needs no word */
    unsigned takes;                      /* which groups of options */
    int (*run)(struct options *options); /* returns the exit status */
    const char *usage;
};

/* In the order of --help. The first is the default. */
#define EACH_COMMAND(ROW) \
    ROW(record_command)   \
    ROW(top_command)      \
    ROW(report_command)   \
    ROW(diff_command)     \
    ROW(list_command)     \
    ROW(doctor_command)

#define DECLARE_COMMAND(name) extern const struct command name;
EACH_COMMAND(DECLARE_COMMAND)

#endif
