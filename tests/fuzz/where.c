/* Any bytes as a condition of --where: it is refused at a column, or can be asked of a span. */
#include "lib/model/query.h"
#include "tests/unit/support/checks.h"

#include <stdlib.h>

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
    free(source);
    return 0;
}
