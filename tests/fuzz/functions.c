/* Any bytes as an ELF file, all of whose functions are wanted: each site must be what it claims. */
#include "loader/probes/probes.h"
#include "loader/probes/specs/rules.h"
#include "tests/unit/support/checks.h"

#include <sys/mman.h>
#include <unistd.h>

static void check_site(const uint8_t *data, size_t size, const struct usdt_site *site)
{
    const struct call_site *call = &site->meaning.call;

    REQUIRE(site->offset < size && (char)data[site->offset] == call->first_byte);
    REQUIRE(call->roles && call->after && site->usdt_spec);
    REQUIRE(!(call->roles & CALL_ENTER) || call->name);
    REQUIRE(!(call->roles & CALL_RETURN) || call->condition == ALWAYS);
    /* Neither a call, nor AVX, nor a lock. */
    REQUIRE(!memchr("\xe8\xc4\xc5\x62\xf0", call->first_byte, 5));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct rules *rules;
    int fd = memfd_create("elf", 0);
    struct probes probes;

    if (!rules)
        REQUIRE(log_set_level(LEVEL_ERROR) && patterns_add(&rules, "*") &&
                patterns_add(&rules, "missing"));
    REQUIRE(write(fd, data, size) == (ssize_t)size);
    probes_read(&probes, fd, rules, 0);
    for (size_t i = 0; i < probes.usdt.count; i++)
        check_site(data, size, &probes.usdt.sites[i]);
    probes_free(&probes);
    close(fd);
    return 0;
}
