/* Any bytes as an .eh_frame section, asked about addresses in and around it. */
#include "loader/symbols/frames.h"

#include "tests/unit/support/checks.h"

#define ADDRESS 0x2000
#define STEP 13

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct frames frames;
    struct frame_rule rule;

    frames_index(&frames, (struct text){(const char *)data, size}, ADDRESS);
    REQUIRE(frames.count <= size / 16);
    for (uint64_t address = 0; address < ADDRESS; address += STEP)
        REQUIRE(!frames_find(&frames, address, &rule) || frames.count);
    frames_free(&frames);
    return 0;
}
