/* The subcommands. Each returns an exit status. To add one, give it a file and a row in main.c. */
#ifndef LOADER_COMMANDS_COMMANDS_H
#define LOADER_COMMANDS_COMMANDS_H

#include "loader/cli/parse.h"

int command_record(struct options *options);
int command_top(struct options *options);
int command_list(struct options *options);
int command_report(struct options *options);
int command_diff(struct options *options);
int command_doctor(struct options *options);

#endif
