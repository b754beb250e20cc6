/* Any bytes as a perf map: reading it in two pieces, as when it grows, gives the same table. */
#include "loader/symbols/symbols.h"
#include "tests/unit/support/checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    struct symbols whole = {0};
    struct symbols grown = {0};
    size_t done = symbols_add_perf_map(&grown, (struct text){text, size / 2});

    done += symbols_add_perf_map(&grown, (struct text){text + done, size - done});
    REQUIRE(done == symbols_add_perf_map(&whole, (struct text){text, size}));
    REQUIRE(whole.bytes == grown.bytes);
    for (uint64_t address = 0; address < 0x2100; address += 7) {
        const struct symbol *a = symbols_find(&whole, address);
        const struct symbol *b = symbols_find(&grown, address);

        REQUIRE(!a == !b);
        REQUIRE(!a || (a->start <= address && !strcmp(a->name, b->name) && !strchr(a->name, '\n')));
    }
    symbols_free(&whole);
    symbols_free(&grown);
    return 0;
}
