/* The options that ask a trace: --by, --where, --percentiles and --slowest. */
#include "lib/base/array.h"
#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "loader/cli/commands.h"

#include <inttypes.h>
#include <stdlib.h>

/* Takes the next word off a list with commas. Returns false after the last. */
static bool take_item(const char **list, struct text *item)
{
    if (!*list)
        return false;

    size_t size = strcspn(*list, ",");
    *item = text_trim((struct text){*list, size});
    *list = (*list)[size] ? *list + size + 1 : NULL;
    return true;
}

static bool has_key(const struct split *split, struct query_key key)
{
    for (size_t i = 0; i < split->count; i++) {
        if (split->keys[i].kind == key.kind && text_equal(split->keys[i].name, key.name))
            return true;
    }
    return false;
}

bool option_add_keys(struct parser *parser)
{
    struct split *split = &parser->options->filter.by;
    const char *list = parser->value;

    if (parser->groups & TAKES_TOP && (strcmp(list, "process") == 0 || strcmp(list, "name") == 0)) {
        parser->options->top.view.by_process = strcmp(list, "process") == 0;
        return true;
    }
    for (struct text item; take_item(&list, &item);) {
        struct query_key key = query_key_of(item);

        if (key.kind == QUERY_DURATION)
            return log_failure("--by: nearly every span has its own duration; see their spread "
                               "with --percentiles, or choose some with --where 'duration>5ms'");
        if (!item.size || item.size > NAME_MAX_BYTES)
            return log_failure("--by: '%s' is not a list of keys; write an argument's key, text, "
                               "thread, process, cgroup or parent, as in --by user,thread",
                               parser->value);
        /* Rows are split by name anyway. */
        if (key.kind == QUERY_NAME || has_key(split, key))
            continue;
        if (split->count == MAX_SPLIT_KEYS)
            return log_failure("--by: too many keys; give at most %d", MAX_SPLIT_KEYS);
        split->keys[split->count++] = key;
    }
    return true;
}

bool option_add_condition(struct parser *parser)
{
    struct conditions *where = &parser->options->filter.where;
    size_t at;

    if (where->count == MAX_CONDITIONS)
        return log_failure("too many conditions; give --where at most %d times", MAX_CONDITIONS);

    const char *problem = condition_parse(&where->list[where->count++], parser->value, &at);
    if (!problem)
        return true;

    int before = text_width(printable((struct text){parser->value, at}).text);
    log_error("--where: at column %d: %s", before + 1, problem);
    log_always("    %s", parser->value);
    log_always("    %*s^", before, "");
    return false;
}

bool option_set_percentiles(struct parser *parser)
{
    struct percentiles *percentiles = &parser->options->filter.view.percentiles;
    const char *list = parser->value;

    for (struct text item; take_item(&list, &item);) {
        uint32_t percentile = parse_percentile(item);
        size_t at = 0;

        if (!percentile)
            return log_failure("--percentiles: '%.*s' is not from 0.0001 to 99.9999, or 100; write "
                               "--percentiles 50,99,99.9",
                               (int)item.size, item.data);
        while (at < percentiles->count && percentiles->list[at] < percentile)
            at++;
        if (at < percentiles->count && percentiles->list[at] == percentile)
            continue;
        if (percentiles->count == MAX_PERCENTILES)
            return log_failure("--percentiles: too many; give at most %d", MAX_PERCENTILES);
        memmove(percentiles->list + at + 1, percentiles->list + at,
                (percentiles->count++ - at) * sizeof percentile);
        percentiles->list[at] = percentile;
    }
    return true;
}

bool option_set_slowest(struct parser *parser)
{
    uint64_t count;

    if (!parse_count(parser->value, MAX_SLOWEST, &count) || !count)
        return log_failure("--slowest: '%s' is not a count from 1 to %d; for more spans, write "
                           "-o spans:FILE",
                           parser->value, MAX_SLOWEST);
    parser->options->filter.view.slowest = count;
    return true;
}

/* The output of a recording that `explain` can do most with, or NULL. */
static const char *find_readable_output(const struct options *options)
{
    const char *path = NULL;

    for (size_t i = 0; i < options->output_count && !options->flight.length; i++) {
        const struct destination *output = &options->outputs[i];

        if (destination_is_stdout(output) || strncmp(output->path, "/dev/", strlen("/dev/")) == 0)
            continue;
        if (output->format == &capture_format || (output->format == &chrome_format && !path))
            path = output->path;
    }
    return path;
}

static void add_word(struct string *command, const char *option, const char *word)
{
    string_append(command->text, " %s%s", option, plain_shell_word(text_of(word)).text);
}

static void add_time(struct string *command, const char *option, uint64_t time)
{
    if (time % MILLISECOND)
        string_append(command->text, " %s %" PRIu64 "ns", option, time);
    else if (time)
        string_append(command->text, " %s %" PRIu64 "ms", option, time / MILLISECOND);
}

/* Those that decide which spans are the slowest. */
static void add_filters(struct string *command, const struct filter *filter)
{
    for (size_t i = 0; i < filter->idle.count; i++)
        add_word(command, "--idle ", filter->idle.words[i]);
    for (size_t i = 0; i < filter->where.count; i++)
        add_word(command, "--where ", filter->where.list[i].source);
    for (size_t i = 0; i < filter->pid_count; i++)
        string_append(command->text, "%s%d", i ? "," : " -p ", filter->pids[i]);
    add_time(command, "--from", filter->from);
    add_time(command, "--to", filter->until);
}

void options_suggest_explain(struct options *options)
{
    struct string *command = &options->suggestion;
    const char *path =
        options->traces.count == 1 ? options->traces.words[0] : find_readable_output(options);

    *command = string_format("tracebpf explain");
    if (!path)
        *command = string_format("add -o trace.tbpf, and run tracebpf explain");
    add_word(command, "", path ? path : "trace.tbpf");
    add_filters(command, &options->filter);
    options->filter.view.command = options->flight.length ? NULL : command->text;
}
