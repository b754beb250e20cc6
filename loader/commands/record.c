/* The command that needs no word: records a trace, whole or through the flight recorder. */
#include "loader/cli/flight.h"
#include "loader/commands/commands.h"
#include "loader/flight/flight.h"
#include "loader/run/session.h"

int command_record(struct options *options)
{
    if (!flight_complete(options))
        return EXIT_USAGE;
    return options->flight.length ? flight_run(options) : session_run(options, NULL);
}
