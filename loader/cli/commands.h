/* The command line, and the subcommands. A new one goes in `commands`, in main.c. */
#pragma once

#include "lib/formats/formats.h"
#include "loader/os/log.h"
#include "loader/session/options.h"

#include <getopt.h>

/* Turns the command line into options. */

/* Which options a subcommand groups, beside the general ones. */
enum {
    TAKES_PROCESSES = 1, /* -p and -a */
    TAKES_FILE = 2,      /* as a plain word */
    TAKES_RECORDING = 4, /* those of a live trace */
    TAKES_OUTPUTS = 8,   /* -o, --max-size and the filters */
    TAKES_TRACE = 16,    /* as a plain word, with -p, --from and --to for a part of it */
    TAKES_PAIR = 32,     /* two traces as plain words, with -o, the filters and --fail-above */
    TAKES_FLIGHT = 64,
    TAKES_TOP = 128,
    TAKES_SPAN = 256, /* as a plain word after the trace */
};

/* Says what is wrong if it fails, perhaps listing `subcommands`. Always call options_free(). */
bool options_parse(struct options *options, int argc, char **argv, unsigned groups,
                   const char *subcommands);
void options_free(struct options *options);

struct command {
    const char *name;                    /* NULL for the one that needs no word */
    unsigned groups;                     /* which groups of options */
    int (*run)(struct options *options); /* returns the exit status */
    const char *usage;
};

extern const struct command top_command, report_command, explain_command, diff_command,
    list_command, doctor_command;

/* help.c: that of one subcommand, or if it has no name, of `all`. */
void help_print(const struct command *command, const struct command *const *all, size_t count);

#define NO_SCRATCH "cannot use a temporary file: %s; set TMPDIR to a folder with room"
#define LOW_PERCENTILES "--percentiles: the highest says where the tail starts; make it 75 or more"

/* why.c: a live trace that ends with its explanation. Returns the exit status. */
int why_run(struct options *options);

/* option_table.c: what each option means. To add one, give it a row in option_specs. */
#define MAX_OPTIONS 64
#define SEE_HELP "; see `tracebpf --help`"

struct parser {
    struct options *options;
    const struct option_spec *option;
    const char *value;
    enum log_level level;
    unsigned groups;
    const char *subcommands; /* their names, for a hint */
};

struct option_spec {
    unsigned group; /* TAKES_ bits, or 0 for every subcommand */
    char letter;
    const char *name;
    const char *value_name; /* NULL for a flag */
    bool (*apply)(struct parser *parser);
    size_t member; /* the offset in struct options that `apply` sets, if it serves several rows */
    const char *help;
};

/* Ends with a row that has no name. */
extern const struct option_spec option_specs[];

static inline bool option_applies(const struct option_spec *spec, unsigned groups)
{
    return !spec->group || (spec->group & groups);
}

/* As getopt has it. */
static inline int option_has_arg(const struct option_spec *spec)
{
    if (!spec->value_name)
        return no_argument;
    return strncmp(spec->value_name, "[=", 2) == 0 ? optional_argument : required_argument;
}

/* For plain words and defaults. Each says what is wrong if it fails. */
bool option_choose_target(struct target *target, enum target_kind kind);
bool option_set_file(struct parser *parser);
bool option_add_word(struct words *list, const char *word);
bool option_add_output(struct parser *parser);
bool option_add_destination(struct options *options, const char *spec);

/* query_options.c: the options that ask a trace. Each says what is wrong if it fails. */
bool option_add_keys(struct parser *parser);
bool option_add_condition(struct parser *parser);
bool option_set_percentiles(struct parser *parser);
bool option_set_slowest(struct parser *parser);
/* Once all are known: words the `explain` command that the summary suggests. */
void options_suggest_explain(struct options *options);

/* inputs.c: the traces that `report` and `diff` read, and their offsets. */

/* Starts zeroed. */
struct inputs {
    struct saved_trace traces[MAX_MERGED];
    size_t count;
};

/* "-" is standard input. Returns a descriptor, or says why not and returns -1. */
int trace_open_path(const char *path);
/* What messages call it. */
const char *trace_title(const char *path);

/* Both say why if they fail. The first finds usage errors, and opens nothing. */
bool inputs_parse(struct inputs *inputs, const struct options *options);
bool inputs_open(struct inputs *inputs);
/* Says where each trace of a merge lies, and what became of its PIDs. */
void inputs_list(const struct inputs *inputs);
void inputs_close(struct inputs *inputs);
