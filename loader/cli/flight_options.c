#include "loader/cli/flight_options.h"

#include "lib/base/units.h"

#include <sys/param.h>

#define DEFAULT_COOLDOWN (5 * SECOND)
#define DEFAULT_MAX_DUMPS 20
#define DEFAULT_MEMORY (64 * MIB)
#define MIN_MEMORY MIB
#define MAX_MEMORY (64 * GIB)

static struct flight_rules *rules_of(const struct parser *parser)
{
    return &parser->options->flight;
}

bool flight_set_length(struct parser *parser)
{
    uint64_t *length = &rules_of(parser)->length;

    return (parse_time(parser->value, length) && *length) ||
           option_reject(parser, "a time above zero; write how much to keep: 500ms, 10s or 2m");
}

bool flight_add_trigger(struct parser *parser)
{
    struct flight_rules *rules = rules_of(parser);

    if (rules->trigger_count == MAX_TRIGGERS) {
        log_error("too many triggers; give at most %d, and let a * stand for several names",
                  MAX_TRIGGERS);
        return false;
    }
    const char *problem = trigger_parse(&rules->triggers[rules->trigger_count++], parser->value);
    if (problem)
        log_error("--trigger: '%s' %s, as in --trigger 'request>50ms'", parser->value, problem);
    return !problem;
}

bool flight_set_cooldown(struct parser *parser)
{
    uint64_t *cooldown = &rules_of(parser)->cooldown;
    bool valid = option_take_time(parser, cooldown);

    *cooldown = MAX(*cooldown, 1); /* 0 stands for the default */
    return valid;
}

bool flight_set_max_dumps(struct parser *parser)
{
    uint64_t *count = &rules_of(parser)->max_dumps;

    return (parse_count(parser->value, UINT32_MAX, count) && *count) ||
           option_reject(parser, "a count above zero; write 1 to stop after the first dump");
}

bool flight_set_memory(struct parser *parser)
{
    uint64_t *size = &rules_of(parser)->memory;

    return (parse_size(parser->value, size) && *size >= MIN_MEMORY && *size <= MAX_MEMORY) ||
           option_reject(parser, "a size from 1M to 64G; write 16M or 1G");
}

bool flight_complete(struct options *options)
{
    struct flight_rules *rules = &options->flight;
    const char *stray = rules->trigger_count ? "--trigger"
                        : rules->cooldown    ? "--cooldown"
                        : rules->max_dumps   ? "--max-dumps"
                        : rules->memory      ? "--flight-memory"
                                             : NULL;

    if (!rules->length && stray) {
        log_error("%s applies only to the flight recorder; add --flight 10s, or drop it", stray);
        return false;
    }
    rules->cooldown = rules->cooldown ? rules->cooldown : MIN(rules->length, DEFAULT_COOLDOWN);
    rules->max_dumps = rules->max_dumps ? rules->max_dumps : DEFAULT_MAX_DUMPS;
    rules->memory = rules->memory ? rules->memory : DEFAULT_MEMORY;
    return true;
}
