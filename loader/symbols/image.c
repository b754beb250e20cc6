#include "loader/symbols/image.h"

#include "lib/base/units.h"

#include <pthread.h>
#include <unistd.h>

#define MAX_SECTION_SIZE (64 * MIB)
#define MAX_PROGRAM_HEADERS 1024

const char image_is_32_bit[] =
    "is 32-bit code, and only 64-bit programs can be traced; rebuild it for 64 bits";

static void start_libelf(void)
{
    elf_version(EV_CURRENT);
}

/* libelf allocates for whatever counts the header claims, so they are checked first. */
static const char *check_header(int fd, bool may_be_unlinked)
{
    Elf64_Ehdr header;

    if (pread(fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return "is not an ELF executable or library";
    if (header.e_ident[EI_CLASS] == ELFCLASS32)
        return image_is_32_bit;
    if (header.e_ident[EI_DATA] != ELFDATA2LSB || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_machine != OWN_MACHINE)
        return "is built for another architecture";
    if (!may_be_unlinked && header.e_type != ET_EXEC && header.e_type != ET_DYN)
        return "is not a linked executable or library";
    if (header.e_shnum == 0)
        return "has no section headers, which markers need";
    return header.e_phnum > MAX_PROGRAM_HEADERS ? "is a damaged ELF file" : NULL;
}

static void read_segments(struct image *image)
{
    GElf_Phdr segment;

    for (int i = 0;
         image->segment_count < MAX_LOAD_SEGMENTS && gelf_getphdr(image->elf, i, &segment); i++) {
        if (segment.p_type == PT_LOAD)
            image->segments[image->segment_count++] = segment;
        if (segment.p_type == PT_GNU_EH_FRAME)
            image->unwind_index = segment.p_vaddr;
    }
}

const char *image_open_as(struct image *image, int fd, bool may_be_unlinked)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *problem = check_header(fd, may_be_unlinked);
    size_t names;

    *image = (struct image){.fd = fd};
    if (problem)
        return problem;
    pthread_once(&once, start_libelf);
    image->elf = elf_begin(fd, ELF_C_READ, NULL);
    if (image->elf && elf_getshdrstrndx(image->elf, &names) == 0)
        image->section_names = image_data(elf_getscn(image->elf, names));
    if (!image->section_names) {
        image_close(image);
        return "is a damaged ELF file";
    }
    read_segments(image);
    return NULL;
}

void image_close(struct image *image)
{
    elf_end(image->elf);
    image->elf = NULL;
}

Elf_Scn *image_section(const struct image *image, Elf_Scn *after, const char *name,
                       GElf_Shdr *header)
{
    const Elf_Data *names = image->section_names;
    size_t size = strlen(name) + 1;

    while ((after = elf_nextscn(image->elf, after))) {
        if (gelf_getshdr(after, header) && header->sh_name + size <= names->d_size &&
            memcmp((const char *)names->d_buf + header->sh_name, name, size) == 0)
            return after;
    }
    return NULL;
}

Elf_Data *image_data(Elf_Scn *section)
{
    GElf_Shdr header;

    if (!section || !gelf_getshdr(section, &header) || header.sh_size > MAX_SECTION_SIZE ||
        (header.sh_flags & SHF_COMPRESSED))
        return NULL;
    Elf_Data *data = elf_getdata(section, NULL);
    return data && data->d_buf ? data : NULL;
}

const char *image_string(const Elf_Data *strings, size_t offset)
{
    const size_t longest = 4096;

    if (!strings || offset >= strings->d_size)
        return NULL;
    const char *string = (const char *)strings->d_buf + offset;
    size_t left = strings->d_size - offset;
    return memchr(string, 0, left < longest ? left : longest) ? string : NULL;
}

const GElf_Phdr *image_segment(const struct image *image, uint64_t address, size_t size,
                               unsigned flags)
{
    for (size_t i = 0; i < image->segment_count; i++) {
        const GElf_Phdr *segment = &image->segments[i];

        if ((segment->p_flags & flags) == flags && address >= segment->p_vaddr &&
            segment->p_filesz >= size && address - segment->p_vaddr <= segment->p_filesz - size)
            return segment;
    }
    return NULL;
}

Elf_Data *image_symbols(const struct image *image, Elf_Data **strings)
{
    GElf_Shdr header;
    Elf_Scn *table = image_section(image, NULL, ".symtab", &header);

    if (!table)
        table = image_section(image, NULL, ".dynsym", &header);
    Elf_Data *symbols = image_data(table);
    *strings = symbols ? image_data(elf_getscn(image->elf, header.sh_link)) : NULL;
    return *strings ? symbols : NULL;
}

bool image_symbol(const struct image *image, struct text name, uint64_t *address)
{
    Elf_Data *strings;
    Elf_Data *symbols = image_symbols(image, &strings);
    GElf_Sym symbol;
    bool found = false;

    for (int i = 0; symbols && gelf_getsym(symbols, i, &symbol); i++) {
        if (symbol.st_shndx == SHN_UNDEF ||
            !text_equal(name, text_of(image_string(strings, symbol.st_name))))
            continue;
        if (found && *address != symbol.st_value)
            return false;
        *address = symbol.st_value;
        found = true;
    }
    return found;
}

static bool imports(const struct image *image, const char *name)
{
    GElf_Shdr header;
    Elf_Data *symbols = image_data(image_section(image, NULL, ".dynsym", &header));
    Elf_Data *strings = symbols ? image_data(elf_getscn(image->elf, header.sh_link)) : NULL;
    GElf_Sym symbol;

    for (int i = 0; strings && gelf_getsym(symbols, i, &symbol); i++) {
        if (symbol.st_shndx == SHN_UNDEF &&
            text_equal(text_of(name), text_of(image_string(strings, symbol.st_name))))
            return true;
    }
    return false;
}

bool image_may_copy_code(const struct image *image)
{
    /* A linker defines these bounds of the code only for a program that asks for them. */
    const struct text bounds[] = {TEXT("etext"), TEXT("_etext"), TEXT("__etext")};
    GElf_Shdr header;
    uint64_t address = 0;

    /* Node.js and Intel's large-page library keep the code that does so there. */
    if (image_section(image, NULL, "lpstub", &header))
        return true;
    if (!imports(image, "mremap") || !imports(image, "mprotect"))
        return false;
    for (size_t i = 0; i < sizeof bounds / sizeof *bounds; i++) {
        if (image_symbol(image, bounds[i], &address))
            return true;
    }
    return false;
}

bool image_read(const struct image *image, uint64_t address, void *data, size_t size)
{
    const GElf_Phdr *segment = image_segment(image, address, size, PF_R);

    return segment &&
           pread(image->fd, data, size, (off_t)(address - segment->p_vaddr + segment->p_offset)) ==
               (ssize_t)size;
}

/* Even a stripped file has this sorted table, and all linkers encode it alike. */
uint64_t image_function(const struct image *image, uint64_t address)
{
    const uint64_t base = image->unwind_index;
    struct {
        char version_and_encodings[4];
        uint32_t frames, count;
    } header;
    int32_t entry[2]; /* a function and its unwind data, both from `base` */
    uint64_t function = 0;

    if (!base || !image_read(image, base, &header, sizeof header) ||
        memcmp(header.version_and_encodings, "\x01\x1b\x03\x3b", 4) != 0)
        return 0;
    for (uint64_t low = 0, high = header.count; low < high;) {
        uint64_t middle = (low + high) / 2;

        if (!image_read(image, base + sizeof header + middle * sizeof entry, entry, sizeof entry))
            return 0;
        if (base + (uint64_t)entry[0] <= address) {
            function = base + (uint64_t)entry[0];
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return function;
}
