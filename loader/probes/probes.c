#include "loader/probes/probes.h"

#include "lib/base/array.h"
#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/probes/notes.h"
#include "usdt/tracebpf/abi.h"
#include "usdt/tracebpf/pool.h"

#include <stdlib.h>
#include <unistd.h>

#define NT_STAPSDT 3
#define PAGE 4096
#define MAX_NOTE_SECTIONS 4

const char *const probe_names[PROBE_COUNT] = {"begin", "end", "event", "fast"};

static bool parse_note(const char *data, size_t size, struct usdt_note *note)
{
    const char **strings[] = {&note->provider, &note->name, &note->arguments};
    uint64_t addresses[3];
    size_t at = sizeof addresses;

    if (size < at)
        return false;
    memcpy(addresses, data, sizeof addresses);
    *note = (struct usdt_note){
        .address = addresses[0], .base = addresses[1], .semaphore = addresses[2]};
    for (size_t i = 0; i < COUNT_OF(strings); i++) {
        const char *end = memchr(data + at, 0, size - at);
        if (!end)
            return false;
        *strings[i] = data + at;
        at = (size_t)(end - data) + 1;
    }
    return true;
}

/* Our header's last argument is a constant that holds the ABI version; 0 means a stock probe. */
static unsigned abi_version(const char *arguments)
{
    const char *last = strrchr(arguments, ' ');
    struct operand operand = operand_parse(last ? last + 1 : "", OWN_MACHINE);
    bool is_constant = operand.mode == OPERAND_VALUE && operand.base == NO_REGISTER;

    return is_constant && (operand.offset & ~0xffffLL) == TRACEBPF_ABI_MAGIC_
               ? (unsigned)(operand.offset & 0xffff)
               : 0;
}

static const char *locate_site(const struct image *image, uint64_t address, struct site *site)
{
    static const char x86_nops[] = "\x90\x66\x2e\x0f\x1f\x84\0\0\0\0\0";
    static const char arm_nop[] = "\x1f\x20\x03\xd5";
    const bool is_x86 = OWN_MACHINE == EM_X86_64;
    const size_t size = is_x86 ? 1 : 4;
    const GElf_Phdr *segment = image_segment(image, address, size, PF_X);
    char code[sizeof x86_nops - 1];

    if (!segment)
        return "points outside the file's code";
    site->offset = address - segment->p_vaddr + segment->p_offset;
    ssize_t got = pread(image->fd, code, sizeof code, (off_t)site->offset);
    if (got < (ssize_t)size || site->offset % size ||
        memcmp(code, is_x86 ? x86_nops : arm_nop, size) != 0)
        return "points at an instruction that is not a nop";
    site->long_nop = is_x86 && got == sizeof code && memcmp(code, x86_nops, sizeof code) == 0 &&
                     site->offset % PAGE + sizeof code <= PAGE;
    return NULL;
}

/* The kernel raises a semaphore in the first writable mapping of its page, right or wrong. */
static bool shares_page(const struct image *image, const GElf_Phdr *own, uint64_t offset)
{
    uint64_t page_start = offset - offset % (uint64_t)sysconf(_SC_PAGESIZE);

    for (const GElf_Phdr *other = image->segments; other < own; other++) {
        if ((other->p_flags & PF_W) && other->p_offset + other->p_filesz > page_start)
            return true;
    }
    return false;
}

static const char *locate_semaphore(struct note_reader *reader, uint64_t address, struct site *site)
{
    const GElf_Phdr *segment = image_segment(&reader->image, address, 2, PF_W);
    uint16_t value;

    if (!segment)
        return "has its semaphore outside the file's writable data";
    site->semaphore = address - segment->p_vaddr + segment->p_offset;
    if (address % 2 || site->semaphore % 2 || site->semaphore == 0 || site->semaphore > UINT32_MAX)
        return "has a misaligned semaphore";
    /* A segment can claim more bytes than the file has. */
    if (pread(reader->image.fd, &value, sizeof value, (off_t)site->semaphore) != sizeof value)
        return "has its semaphore outside the file's writable data";
    reader->probes->shares_semaphore_page |= shares_page(&reader->image, segment, site->semaphore);
    return NULL;
}

const char *note_locate(struct note_reader *reader, const struct usdt_note *note, struct site *site)
{
    const char *problem = locate_site(&reader->image, note->address, site);

    return problem || !note->semaphore ? problem : locate_semaphore(reader, note->semaphore, site);
}

struct operand note_operand(struct note_reader *reader, const struct usdt_note *note,
                            const char *arguments)
{
    struct operand operand = operand_parse(arguments, OWN_MACHINE);
    uint64_t symbol = 0;

    if (operand.symbol.size && (reader->symbol_lookups++ >= MAX_SYMBOL_LOOKUPS ||
                                !image_symbol(&reader->image, operand.symbol, &symbol)))
        operand.mode = OPERAND_NONE;
    operand.offset =
        (int64_t)((uint64_t)operand.offset + symbol - (operand.pc_relative ? note->address : 0));
    operand.symbol = text_of(NULL);
    if (operand.offset < INT32_MIN || operand.offset > UINT32_MAX)
        operand.mode = OPERAND_NONE;
    return operand;
}

static const char *locate_setup_probe(struct note_reader *reader, const struct usdt_note *note)
{
    struct site setup_probe = {.probe = PROBE_FAST};
    const char *problem =
        locate_site(&reader->image, note->address + TRACEBPF_SETUP_PROBE_OFFSET_, &setup_probe);

    if (!problem)
        problem = locate_semaphore(reader, note->semaphore + TRACEBPF_SETUP_SEMAPHORE_OFFSET_,
                                   &setup_probe);
    /* With ThinLTO, the copy that the program uses is the first. */
    if (!problem && !reader->probes->has_fast)
        reader->probes->setup_probe = setup_probe;
    return problem;
}

static const char *check_note(struct note_reader *reader, const struct usdt_note *note,
                              struct site *site)
{
    unsigned version = abi_version(note->arguments);
    const char *problem;

    if (version > TRACEBPF_ABI_VERSION_ && strcmp(note->name, "fast") != 0)
        return "is from a newer tracebpf.h; upgrade tracebpf";
    site->version = (unsigned)earlier(version, TRACEBPF_ABI_VERSION_);
    while (site->probe < PROBE_COUNT && strcmp(note->name, probe_names[site->probe]) != 0)
        site->probe++;
    if (site->probe == PROBE_COUNT || (!version && site->probe >= PROBE_EVENT))
        return "is neither tracebpf:begin nor tracebpf:end";
    problem = note_locate(reader, note, site);
    if (!problem && site->probe == PROBE_FAST)
        problem = locate_setup_probe(reader, note);
    if (!problem && !version && site->probe == PROBE_BEGIN) {
        site->name = note_operand(reader, note, note->arguments);
        reader->probes->nameless += site->name.mode == OPERAND_NONE;
    }
    return problem;
}

static const char *add_own_note(struct note_reader *reader, const struct usdt_note *note)
{
    struct probes *probes = reader->probes;
    struct site site = {.probe = PROBE_BEGIN};

    /* That code lives on in binaries, so a version that proves faulty can be left out here. */
    if (strcmp(note->name, "fast") == 0 && abi_version(note->arguments) != TRACEBPF_FAST_VERSION_)
        return NULL;
    if (probes->count + probes->rejected >= MAX_SITES)
        return "is past the limit of 32,768 for one file";
    const char *problem = check_note(reader, note, &site);
    struct site *added = problem ? NULL : ARRAY_PUSH(probes->sites, probes->count);
    if (!added)
        return problem ? problem : "did not fit in memory";
    *added = site;
    if (site.version == TRACEBPF_ABI_VERSION_ && site.probe == PROBE_BEGIN && !reader->semaphore)
        reader->semaphore = note->semaphore;
    probes->needs_real_cpu |= site.version != TRACEBPF_ABI_VERSION_;
    reader->has_probe_in_text |=
        image_segment(&reader->image, note->address, 1, PF_X)->p_filesz > PAGE;
    probes->has_fast |= site.probe == PROBE_FAST;
    return NULL;
}

static void add_note(struct note_reader *reader, struct usdt_note *note)
{
    struct probes *probes = reader->probes;

    /* Linkers leave notes of discarded code behind, with an address near 0. */
    if (note->address < PAGE && !image_segment(&reader->image, note->address, 1, PF_X))
        return;
    /* Prelinking moves the code but not the notes. */
    if (reader->base && note->base) {
        note->address += reader->base - note->base;
        note->semaphore += note->semaphore ? reader->base - note->base : 0;
    }
    const char *problem = strcmp(note->provider, "tracebpf") == 0 ? add_own_note(reader, note)
                                                                  : usdt_add_note(reader, note);
    if (problem && probes->rejected++ == 0)
        probes->rejection = problem;
}

static void read_section(struct note_reader *reader, Elf_Data *data)
{
    const char *bytes = data->d_buf;
    size_t name, body;
    GElf_Nhdr header;
    struct usdt_note note;

    for (size_t at = 0; (at = gelf_getnote(data, at, &header, &name, &body));) {
        if (header.n_type == NT_STAPSDT &&
            text_equal((struct text){bytes + name, header.n_namesz}, TEXT("stapsdt\0")) &&
            parse_note(bytes + body, header.n_descsz, &note))
            add_note(reader, &note);
    }
}

/* Folding identical functions leaves several notes on one site, which must fire once. */
static void drop_repeats(struct probes *probes)
{
    size_t kept = 0;

    if (probes->count)
        qsort(probes->sites, probes->count, sizeof *probes->sites, compare_uint64);
    for (size_t i = 0; i < probes->count; i++) {
        const struct site *site = &probes->sites[i];

        if (kept == 0 || site->offset != probes->sites[kept - 1].offset)
            probes->sites[kept++] = *site;
        else if (site->probe != probes->sites[kept - 1].probe && probes->rejected++ == 0)
            probes->rejection = "shares its site with another probe; link without --icf";
    }
    probes->count = kept;
}

/* Without their sites, markers would have neither names nor pairs. */
static void read_markers(struct note_reader *reader)
{
    struct probes *probes = reader->probes;
    const char *problem = source_sites_read(&probes->markers, &reader->image, reader->semaphore);

    if (!problem)
        return;
    probes->rejected += probes->count;
    probes->rejection = "is of a file whose markers' sites could not be read";
    probes->problem = problem;
    probes->count = probes->has_fast = 0;
}

void probes_read(struct probes *probes, int fd, const struct rules *rules, pid_t task)
{
    struct note_reader reader = {.probes = probes, .rules = rules};
    Elf_Scn *section = NULL;
    GElf_Shdr header;

    *probes = (struct probes){.problem = image_open(&reader.image, fd)};
    if (probes->problem)
        return;
    if (image_section(&reader.image, NULL, ".stapsdt.base", &header))
        reader.base = header.sh_addr;
    for (int i = 0; i < MAX_NOTE_SECTIONS; i++) {
        section = image_section(&reader.image, section, ".note.stapsdt", &header);
        if (!section)
            break;
        Elf_Data *data = image_data(section);
        if (data)
            read_section(&reader, data);
        else
            probes->problem = "has a damaged note section";
    }
    drop_repeats(probes);
    usdt_finish(&reader);
    if (reader.semaphore)
        read_markers(&reader);
    probes->may_be_copied =
        (reader.has_probe_in_text || probes->usdt.count) && image_may_copy_code(&reader.image);
    functions_add_sites(&probes->usdt, &reader.image, rules, task);
    probes->needs_real_cpu |= probes->usdt.count != 0;
    image_close(&reader.image);
}

void probes_warn(const struct probes *probes, const char *path)
{
    if (probes->rejected)
        log_warn("%s: ignoring %zu probe note%s; the first %s", path, probes->rejected,
                 plural(probes->rejected), probes->rejection);
    if (probes->nameless)
        log_warn("%s: cannot locate the name of %zu tracebpf:begin probe%s; pass the name in a "
                 "local variable, or use tracebpf.h",
                 path, probes->nameless, plural(probes->nameless));
    if (probes->shares_semaphore_page)
        log_warn("%s: the linker put its semaphores on a page that is mapped twice, so processes "
                 "that start later may fire nothing; use tracebpf.h, or link with -z norelro",
                 path);
    usdt_warn(&probes->usdt, path);
}

void probes_free(struct probes *probes)
{
    free(probes->sites);
    source_sites_free(&probes->markers);
    usdt_free(&probes->usdt);
    *probes = (struct probes){0};
}
