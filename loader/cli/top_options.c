#include "loader/cli/top_options.h"

#include "lib/base/units.h"

#define MIN_INTERVAL (100 * MILLISECOND)

bool top_set_interval(struct parser *parser)
{
    uint64_t *interval = &parser->options->top.interval;

    return (parse_time(parser->value, interval) && *interval >= MIN_INTERVAL) ||
           option_reject(parser, "a time of at least 100ms; write 500ms, 5s or 1m");
}

bool top_set_sort(struct parser *parser)
{
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        if (strcmp(parser->value, column_names[column]) == 0) {
            parser->options->top.view.sort = column;
            return true;
        }
    }
    return option_reject(parser, "a column; write rate, total, self, p50, p99, max, lost or name");
}

bool top_set_by(struct parser *parser)
{
    parser->options->top.view.by_process = strcmp(parser->value, "process") == 0;
    return parser->options->top.view.by_process || strcmp(parser->value, "name") == 0 ||
           option_reject(parser, "a kind of row; write name or process");
}
