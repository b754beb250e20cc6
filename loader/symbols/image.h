/* An ELF file that anyone may have written: read without mmap, and with every size bounded. */
#pragma once

#include "lib/base/text.h"

#include <gelf.h>
#include <sys/types.h>

#if defined(__x86_64__)
#define OWN_MACHINE EM_X86_64
#define MULTIARCH "x86_64-linux-gnu"
#elif defined(__aarch64__)
#define OWN_MACHINE EM_AARCH64
#define MULTIARCH "aarch64-linux-gnu"
#endif

#define MAX_LOAD_SEGMENTS 64

struct image {
    int fd;
    Elf *elf;
    Elf_Data *section_names;
    GElf_Phdr segments[MAX_LOAD_SEGMENTS]; /* the loadable ones */
    size_t segment_count;
    uint64_t unwind_index; /* the address of .eh_frame_hdr, or 0 */
};

/* One of the results below, which unlike the others names its own remedy. */
extern const char image_is_32_bit[];

/* Returns NULL, or what is wrong with the file. The descriptor stays the caller's. */
const char *image_open_as(struct image *image, int fd, bool may_be_unlinked);
#define image_open(image, fd) image_open_as(image, fd, false)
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
/* Whether it shows the signs of a program that copies its code to huge pages as it starts. */
bool image_may_copy_code(const struct image *image);
/* Reads what the file would load at that address. */
bool image_read(const struct image *image, uint64_t address, void *data, size_t size);
/* Where the function around that address starts, by the unwind tables; 0 if unknown. */
uint64_t image_function(const struct image *image, uint64_t address);

/* debug_file.c: finds a binary's debug files, and verifies that they are its own. */
/*
 * Both look in the root of `task`, unless that is 0, and then in ours, and may wait for files.
 * They return a descriptor, with `found` open on it, or -1. The second finds the file into which
 * dwz has moved the DWARF that `image` shares with others.
 */
int debug_file_open(struct image *found, const struct image *image, pid_t task);
int debug_file_open_shared(struct image *found, const struct image *image, pid_t task);
