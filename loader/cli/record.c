/* The command that needs no word: records a trace, whole or through the flight recorder. */
#include "loader/cli/commands.h"
#include "loader/cli/flight_options.h"
#include "loader/session/flight.h"
#include "loader/session/session.h"

static int run_command(struct options *options)
{
    if (!flight_complete(options))
        return EXIT_USAGE;
    return options->flight.length ? flight_run(options) : session_run(options, NULL);
}

const struct command record_command = {
    .takes = TAKES_PROCESSES | TAKES_RECORDING | TAKES_OUTPUTS | TAKES_FLIGHT,
    .run = run_command,
    .usage =
        "  sudo tracebpf [OPTION...] -p PID[,PID...] [-f]  trace running processes\n"
        "  sudo tracebpf [OPTION...] -- COMMAND [ARG...]   launch it, and follow its descendants\n"
        "  sudo tracebpf [OPTION...] -x FILE               every process that maps this file\n"
        "  sudo tracebpf [OPTION...] -a                    every instrumented process",
};
