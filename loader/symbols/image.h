/* An ELF file that anyone may have written: read without mmap, and with every size bounded. */
#ifndef LOADER_SYMBOLS_IMAGE_H
#define LOADER_SYMBOLS_IMAGE_H

#include "lib/base/text.h"

#include <gelf.h>

#if defined(__x86_64__)
#define OWN_MACHINE EM_X86_64
#define MULTIARCH "x86_64-linux-gnu"
#elif defined(__aarch64__)
#define OWN_MACHINE EM_AARCH64
#define MULTIARCH "aarch64-linux-gnu"
#endif

#define MAX_SEGMENTS 64

struct image {
    int fd;
    Elf *elf;
    Elf_Data *section_names;
    GElf_Phdr segments[MAX_SEGMENTS]; /* the loadable ones */
    size_t segment_count;
    uint64_t unwind_index; /* the address of .eh_frame_hdr, or 0 */
};

/* One of the results below, which unlike the others names its own remedy. */
extern const char image_is_32_bit[];

/* Returns NULL, or what is wrong with the file. The descriptor stays the caller's. */
const char *image_open(struct image *image, int fd);
/* Likewise for a debug file, which need not be linked. */
const char *image_open_debug(struct image *image, int fd);
void image_close(struct image *image);

/* The first section of that name after `after`, which may be NULL. */
Elf_Scn *image_section(const struct image *image, Elf_Scn *after, const char *name,
                       GElf_Shdr *header);
/* NULL if the section is missing, damaged or unreasonably large. */
Elf_Data *image_data(Elf_Scn *section);
/* NULL unless a whole C string starts at that offset. */
const char *image_string(const Elf_Data *strings, size_t offset);
/* The segment with these PF_ flags whose bytes in the file cover the range. */
const GElf_Phdr *image_segment(const struct image *image, uint64_t address, size_t size,
                               unsigned flags);
/* The fullest symbol table and its strings, or NULL. */
Elf_Data *image_symbols(const struct image *image, Elf_Data **strings);
/* Fails unless the name has exactly one address. */
bool image_symbol(const struct image *image, struct text name, uint64_t *address);
/* Reads what the file would load at that address. */
bool image_read(const struct image *image, uint64_t address, void *data, size_t size);
/* Where the function around that address starts, by the unwind tables; 0 if unknown. */
uint64_t image_function(const struct image *image, uint64_t address);

#endif
