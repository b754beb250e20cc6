#include "lib/base/units.h"
#include "lib/base/version.h"
#include "loader/bpf/link.h"
#include "loader/cli/commands.h"
#include "loader/os/log.h"
#include "loader/symbols/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COMMAND_ADDRESS(name) &(name),
static const struct command *const commands[] = {EACH_COMMAND(COMMAND_ADDRESS)};

static void print_help(const struct command *command)
{
    puts("Traces the begin and end markers of <tracebpf.h> in running programs.\n\nUsage:");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        puts(commands[i]->usage);
    options_print_help(command->name ? command->takes : ~0U);
}

static const struct command *find_command(const char *word)
{
    for (size_t i = 0; word && i < COUNT_OF(commands); i++) {
        if (commands[i]->name && strcmp(commands[i]->name, word) == 0)
            return commands[i];
    }
    return commands[0];
}

/* "top, report and doctor" */
static const char *list_commands(char *list, size_t size)
{
    size_t used = 0;

    for (size_t i = 1; i < COUNT_OF(commands) && used < size; i++) {
        const char *joint = i + 1 < COUNT_OF(commands) ? ", " : " and ";

        used += (size_t)snprintf(list + used, size - used, "%s%s", used ? joint : "",
                                 commands[i]->name);
    }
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
    char names[256];
    int status = EXIT_SUCCESS;

    if (argc == 1 && strcmp(argv[0], HELPER_NAME) == 0)
        return helper_main();
    fill_closed_streams();
    if (!options_parse(&options, argc - skip, argv + skip, command->takes,
                       list_commands(names, sizeof names)))
        status = EXIT_USAGE;
    else if (options.help)
        print_help(command);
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
