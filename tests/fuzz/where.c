/*
 * Any bytes as a condition of --where: it is refused at a column, or can be asked of a span. The
 * same bytes are tried as a trigger and as each selector.
 */
#include "lib/flight/thresholds.h"
#include "lib/model/query.h"
#include "loader/attach/selectors.h"
#include "loader/os/log.h"
#include "tests/unit/support/checks.h"

#include <stdlib.h>

static void drop_message(UNUSED void *context, UNUSED const char *text)
{
}

static void try_as_others(const char *source)
{
    struct selectors *selectors = calloc(1, sizeof *selectors);
    struct trigger trigger;

    if (!trigger_parse(&trigger, source))
        REQUIRE(trigger_least_spans(&trigger) > 0);
    log_set_writer((struct log_writer){drop_message, NULL});
    selectors_add(selectors, strlen(source) % (SELECT_UNIT + 1), source);
    selectors_free(selectors);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *source = strndup((const char *)data, size);
    struct conditions conditions = {.count = 1};
    size_t at;
    const char *problem = condition_parse(conditions.list, source, &at);

    REQUIRE(at <= strlen(source));
    if (!problem) {
        struct text value = conditions.list->glob;
        struct argument argument = string_argument(conditions.list->key.name, value);
        bool holds = conditions_hold(
            &conditions, &(struct span){.name = TEXT(""), .arguments = &argument}, false);

        if (conditions.list->key.kind == QUERY_ARGUMENT &&
            conditions.list->relation <= RELATION_DIFFERS)
            REQUIRE(holds == (conditions.list->relation == RELATION_MATCHES));
    }
    try_as_others(source);
    free(source);
    return 0;
}
