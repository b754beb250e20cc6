/* What each option means. To add one, give it a function and a row in table.c. */
#ifndef LOADER_CLI_OPTION_TABLE_H
#define LOADER_CLI_OPTION_TABLE_H

#include "loader/cli/parse.h"
#include "loader/os/log.h"

#define MAX_OPTIONS 64
#define SEE_HELP "; see `tracebpf --help`"

struct parser {
    struct options *options;
    const struct option_spec *option;
    const char *value;
    enum log_level level;
    const char *subcommands; /* their names, for a hint */
};

struct option_spec {
    unsigned group; /* TAKES_ bits, or 0 for every subcommand */
    char letter;
    const char *name;
    const char *value_name; /* NULL for a flag */
    bool (*apply)(struct parser *parser);
    const char *help;
};

/* Ends with a row that has no name. */
extern const struct option_spec option_specs[];

static inline bool option_applies(const struct option_spec *spec, unsigned takes)
{
    return !spec->group || (spec->group & takes);
}

/* For options that live in other files. Each says what is wrong, and then returns false. */
bool option_reject(const struct parser *parser, const char *expected);
bool option_take_time(struct parser *parser, uint64_t *time);

/* For plain words and defaults. Each says what is wrong if it fails. */
bool option_choose_target(struct target *target, enum target_kind kind);
bool option_set_file(struct parser *parser);
bool option_add_word(struct words *list, const char *word);
bool option_add_destination(struct options *options, const char *spec);

#endif
