/* Any bytes as a statement: the result never grows, and no quote survives. */
#include "loader/sources/usdt/translate.h"
#include "tests/unit/support/checks.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text statement = {(const char *)data, strnlen((const char *)data, size)};
    char *buffer = malloc(statement.size + !statement.size);

    for (unsigned mode = 0; mode < 4; mode++) {
        struct text result = sql_redact(statement, mode / 2, mode % 2, buffer);

        REQUIRE(result.size <= statement.size && !memchr(result.data, '\'', result.size));
    }
    free(buffer);
    return 0;
}
