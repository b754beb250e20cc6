/* Any bytes as an ELF file: whatever site is accepted must be harmless to attach to. */
#include "loader/probes/probes.h"
#include "loader/probes/registry.h"
#include "loader/symbols/image.h"
#include "tests/unit/support/checks.h"

#include <sys/mman.h>
#include <unistd.h>

/* Reads the program headers afresh, without libelf. */
static bool is_loaded(struct text file, uint64_t offset, unsigned flag)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;

    memcpy(&header, file.data, sizeof header);
    for (size_t i = 0; i < header.e_phnum; i++) {
        memcpy(&segment, file.data + header.e_phoff + i * sizeof segment, sizeof segment);
        if (segment.p_type == PT_LOAD && (segment.p_flags & flag) && offset >= segment.p_offset &&
            offset - segment.p_offset < segment.p_filesz)
            return true;
    }
    return false;
}

static bool holds(struct text file, uint64_t offset, struct text bytes)
{
    return offset <= file.size - bytes.size &&
           memcmp(file.data + offset, bytes.data, bytes.size) == 0;
}

static void check_site(struct text file, const struct site *site)
{
    struct text nop = OWN_MACHINE == EM_X86_64 ? TEXT("\x90") : TEXT("\x1f\x20\x03\xd5");

    REQUIRE(site->probe < PROBE_COUNT);
    REQUIRE(holds(file, site->offset, nop) && site->offset % nop.size == 0);
    REQUIRE(is_loaded(file, site->offset, PF_X));
    REQUIRE(!site->long_nop ||
            holds(file, site->offset + 1, TEXT("\x66\x2e\x0f\x1f\x84\0\0\0\0\0")));
    REQUIRE(site->semaphore % 2 == 0 && site->semaphore <= file.size - 2);
    REQUIRE(!site->semaphore || is_loaded(file, site->semaphore, PF_W));
    if (site->name.mode != OPERAND_NONE) {
        union site_cookie cookie = {.base = site->name.base, .offset = site->name.offset};
        REQUIRE(cookie.base == site->name.base && cookie.offset == site->name.offset);
    }
}

static void check_usdt(struct text file, const struct usdt_probes *usdt)
{
    for (size_t i = 0; i < usdt->count; i++) {
        const struct usdt_site *site = &usdt->sites[i];
        size_t fields = site->meaning.hook->binding_count;

        check_site(file, &(struct site){.offset = site->offset, .semaphore = site->semaphore});
        REQUIRE(i == 0 || site[-1].offset < site->offset);
        REQUIRE(fields ? site->usdt_spec->count == fields : !site->usdt_spec);
    }
}

static void check_listing(const struct probes *probes)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    listing_print(out, &probes->usdt, "");
    source_sites_print(out, &probes->markers, "");
    fclose(out);
    REQUIRE(is_safe_text(text));
    free(text);
}

static const struct rules *wanted(void)
{
    static struct rules rules;
    struct text specs = TEXT("app:start(a=str(arg0,arg1), b=arg2),done(c=arg0, d=ptr(arg1))\n"
                             "python:line(e=str(arg0), f=arg11)");
    struct spec_error error;

    REQUIRE(rules.first || rules_add_file(&rules, specs, "fuzz", &error));
    return &rules;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("elf", 0);
    struct probes probes;

    REQUIRE(write(fd, data, size) == (ssize_t)size);
    probes_read(&probes, fd, wanted(), 0);
    check_usdt((struct text){(const char *)data, size}, &probes.usdt);
    check_listing(&probes);
    REQUIRE(probes.count <= MAX_SITES && !probes.rejected == !probes.rejection);
    for (size_t i = 0; i < probes.count; i++) {
        check_site((struct text){(const char *)data, size}, &probes.sites[i]);
        REQUIRE(i == 0 || probes.sites[i - 1].offset < probes.sites[i].offset);
    }
    probes_free(&probes);
    close(fd);
    return 0;
}
