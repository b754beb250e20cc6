#include "loader/functions/extents.h"

#include "lib/base/array.h"
#include "lib/base/units.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <stdlib.h>

#define MAX_HANDLER_TABLE (4 * MIB)
#define FORMAT_BITS 0x0f

/* Reads DWARF's encoded numbers. After a failure it stays empty. */
struct cursor {
    const uint8_t *at, *end;
    uint64_t bias; /* added to `at`, gives the address in the program */
    bool failed;
};

/* How the entries of one CIE are encoded. */
struct encodings {
    Dwarf_Off offset;
    uint8_t code, handlers;
    bool usable;
};

static uint64_t fail(struct cursor *cursor)
{
    cursor->at = cursor->end;
    cursor->failed = true;
    return 0;
}

static uint64_t take_fixed(struct cursor *cursor, size_t size)
{
    uint64_t value = 0;

    if ((size_t)(cursor->end - cursor->at) < size)
        return fail(cursor);
    memcpy(&value, cursor->at, size);
    cursor->at += size;
    return value;
}

static uint64_t take_leb(struct cursor *cursor)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = take_fixed(cursor, 1);

        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    return fail(cursor);
}

static uint64_t take_number(struct cursor *cursor, unsigned encoding)
{
    switch (encoding & FORMAT_BITS) {
    case DW_EH_PE_uleb128:
        return take_leb(cursor);
    case DW_EH_PE_udata4:
        return take_fixed(cursor, 4);
    case DW_EH_PE_sdata4:
        return (uint64_t)(int32_t)take_fixed(cursor, 4);
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return take_fixed(cursor, 8);
    default:
        return fail(cursor);
    }
}

static uint64_t take_address(struct cursor *cursor, unsigned encoding)
{
    uint64_t here = (uintptr_t)cursor->at + cursor->bias;
    uint64_t value = take_number(cursor, encoding);
    unsigned base = encoding & ~FORMAT_BITS;

    if (base != DW_EH_PE_absptr && base != DW_EH_PE_pcrel)
        return fail(cursor);
    return value && base == DW_EH_PE_pcrel ? here + value : value;
}

static struct encodings read_encodings(const unsigned char *ident, Elf_Data *data, Dwarf_Off offset)
{
    struct encodings encodings = {offset, DW_EH_PE_absptr, DW_EH_PE_omit, false};
    Dwarf_CFI_Entry entry;
    Dwarf_Off next;

    if (dwarf_next_cfi(ident, data, true, offset, &next, &entry) || !dwarf_cfi_cie_p(&entry) ||
        entry.cie.augmentation[0] != 'z')
        return encodings;
    const uint8_t *start = entry.cie.augmentation_data;
    struct cursor cursor = {start, start + entry.cie.augmentation_data_size, 0, false};
    for (const char *letter = entry.cie.augmentation + 1; *letter; letter++) {
        if (*letter == 'R')
            encodings.code = (uint8_t)take_fixed(&cursor, 1);
        else if (*letter == 'L')
            encodings.handlers = (uint8_t)take_fixed(&cursor, 1);
        else if (*letter == 'P')
            take_number(&cursor, (unsigned)take_fixed(&cursor, 1));
        else
            fail(&cursor); /* such as S: a signal frame, whose extent starts early */
    }
    encodings.usable = !cursor.failed;
    return encodings;
}

void extents_add(struct extents *extents, struct extent extent)
{
    struct extent *items = array_grow(extents->items, extents->count, sizeof extent);

    if (items) {
        extents->items = items;
        items[extents->count++] = extent;
    }
}

static void add_entry(struct extents *extents, struct cursor cursor, struct encodings encodings)
{
    struct extent extent = {.start = take_address(&cursor, encodings.code), .unwinds = true};

    extent.size = take_number(&cursor, encodings.code);
    if (take_leb(&cursor) && encodings.handlers != DW_EH_PE_omit)
        extent.handlers = take_address(&cursor, encodings.handlers);
    if (!cursor.failed && extent.start && extent.size)
        extents_add(extents, extent);
}

void extents_add_unwound(struct extents *extents, const struct image *image)
{
    const unsigned char *ident = (const unsigned char *)elf_getident(image->elf, NULL);
    struct encodings encodings = {.offset = (Dwarf_Off)-1};
    GElf_Shdr header;
    Elf_Data *data = image_data(image_section(image, NULL, ".eh_frame", &header));
    Dwarf_CFI_Entry entry;

    for (Dwarf_Off at = 0, next;
         ident && data && dwarf_next_cfi(ident, data, true, at, &next, &entry) == 0; at = next) {
        if (dwarf_cfi_cie_p(&entry))
            continue;
        if (entry.fde.CIE_pointer != encodings.offset && entry.fde.CIE_pointer < data->d_size)
            encodings = read_encodings(ident, data, entry.fde.CIE_pointer);
        struct cursor cursor = {entry.fde.start, entry.fde.end,
                                header.sh_addr - (uintptr_t)data->d_buf, false};
        if (encodings.usable && entry.fde.CIE_pointer == encodings.offset)
            add_entry(extents, cursor, encodings);
    }
}

static int compare_extents(const void *left, const void *right)
{
    const struct extent *a = left;
    const struct extent *b = right;

    return (a->start > b->start) - (a->start < b->start);
}

void extents_sort(struct extents *extents)
{
    if (extents->count)
        qsort(extents->items, extents->count, sizeof *extents->items, compare_extents);
}

struct extent *extents_find(const struct extents *extents, uint64_t address)
{
    size_t low = 0;

    for (size_t high = extents->count; low < high;) {
        size_t middle = (low + high) / 2;

        if (extents->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    struct extent *extent = low ? &extents->items[low - 1] : NULL;
    return extent && address - extent->start < extent->size ? extent : NULL;
}

/* Returns the size of the table of call sites, and moves `address` to it; or returns 0. */
static uint64_t find_call_sites(const struct image *image, uint64_t *address, unsigned *encoding)
{
    uint8_t head[16];
    size_t size = sizeof head;

    while (size && !image_read(image, *address, head, size))
        size--;
    struct cursor cursor = {head, head + size, 0, false};
    if (take_fixed(&cursor, 1) != DW_EH_PE_omit)
        return 0; /* The handlers count from somewhere else than the function's start. */
    if (take_fixed(&cursor, 1) != DW_EH_PE_omit)
        take_leb(&cursor); /* where the types are */
    *encoding = (unsigned)take_fixed(&cursor, 1);
    uint64_t table_size = take_leb(&cursor);
    *address += (uint64_t)(cursor.at - head);
    return cursor.failed || table_size > MAX_HANDLER_TABLE ? 0 : table_size;
}

void extent_each_handler(const struct extent *extent, const struct image *image,
                         void (*visit)(void *context, uint64_t address), void *context)
{
    uint64_t address = extent->handlers;
    unsigned encoding = 0;
    uint64_t size = address ? find_call_sites(image, &address, &encoding) : 0;
    uint8_t *table = size ? malloc(size) : NULL;

    if (table && image_read(image, address, table, size)) {
        /* Each row has a range of calls, their handler, and what that catches. */
        for (struct cursor cursor = {table, table + size, 0, false}; cursor.at < cursor.end;) {
            take_number(&cursor, encoding);
            take_number(&cursor, encoding);
            uint64_t handler = take_number(&cursor, encoding);
            take_leb(&cursor);
            if (handler && handler < extent->size && !cursor.failed)
                visit(context, extent->start + handler);
        }
    }
    free(table);
}
