/* Chooses the subcommand, and runs the one that needs no word. */
#include "lib/base/units.h"
#include "lib/base/version.h"
#include "loader/bpf/link.h"
#include "loader/cli/commands.h"
#include "loader/session/session.h"
#include "loader/symbols/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The command that needs no word: records a trace, whole or through the flight recorder. */

static int run_command(struct options *options)
{
    return options->flight.length ? flight_run(options)
           : options->live.why    ? why_run(options)
                                  : session_run(options, NULL);
}

static const struct command record_command = {
    .groups = TAKES_PROCESSES | TAKES_RECORDING | TAKES_OUTPUTS | TAKES_FLIGHT,
    .run = run_command,
    .usage =
        "  sudo tracebpf [OPTION...] -p PID[,PID...] [-f]  trace running processes\n"
        "  sudo tracebpf [OPTION...] -- COMMAND [ARG...]   launch it, and follow its descendants\n"
        "  sudo tracebpf [OPTION...] --unit NAME           a service, across restarts; or --name, "
        "--cgroup\n"
        "  sudo tracebpf [OPTION...] -x FILE               every process that maps this file\n"
        "  sudo tracebpf [OPTION...] -a                    every instrumented process",
};

/* In the order of --help. The first is the default. */
static const struct command *const commands[] = {&record_command,  &top_command,  &report_command,
                                                 &explain_command, &diff_command, &list_command,
                                                 &doctor_command};

static const struct command *find_command(const char *word)
{
    for (size_t i = 0; word && i < COUNT_OF(commands); i++) {
        if (commands[i]->name && strcmp(commands[i]->name, word) == 0)
            return commands[i];
    }
    return commands[0];
}

/* "top, report and doctor" */
static struct string list_commands(void)
{
    struct string list = {""};

    for (size_t i = 1; i < COUNT_OF(commands); i++)
        string_append(list.text, "%s%s",
                      i == 1                       ? ""
                      : i + 1 < COUNT_OF(commands) ? ", "
                                                   : " and ",
                      commands[i]->name);
    return list;
}

/* Or an output file could take the number of a closed stream, and receive our messages. */
static void fill_closed_streams(void)
{
    int fd;

    do
        fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    while (fd >= 0 && fd <= STDERR_FILENO);
    close(fd);
}

int main(int argc, char **argv)
{
    const struct command *command = find_command(argc > 1 ? argv[1] : NULL);
    int skip = command->name != NULL;
    struct options options;

    int status = EXIT_SUCCESS;

    if (argc == 1 && strcmp(argv[0], HELPER_NAME) == 0)
        return helper_main();
    fill_closed_streams();
    if (!options_parse(&options, argc - skip, argv + skip, command->groups, list_commands().text))
        status = EXIT_USAGE;
    else if (options.help)
        help_print(command, commands, COUNT_OF(commands));
    else if (options.version)
        puts("tracebpf " VERSION);
    else
        status = command->run(&options);
    links_await_closes();
    options_free(&options);
    if (fflush(stdout) || ferror(stdout)) {
        log_error("cannot write standard output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
