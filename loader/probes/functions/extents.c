#include "lib/base/array.h"
#include "lib/base/units.h"
#include "lib/base/varint.h"
#include "loader/os/system.h"
#include "loader/probes/functions/code.h"
#include "loader/symbols/helper.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <stdlib.h>

#define MAX_HANDLER_TABLE (4 * MIB)
#define HELPER_TIMEOUT (3 * SECOND)
#define FORMAT_BITS 0x0f /* of a pointer's encoding; the rest says what it counts from */

/* Reads DWARF's numbers. Once it has failed it is empty, and gives zeros. */
struct dwarf_cursor {
    const char *at, *end;
    bool failed;
};

/* How the entries of one CIE are encoded. */
struct encodings {
    Dwarf_Off offset;
    uint8_t code, handlers;
    bool usable;
};

struct unwind_entry {
    uint64_t start, size, handlers;
};

static struct dwarf_cursor cursor_over(const uint8_t *bytes, size_t size)
{
    return (struct dwarf_cursor){(const char *)bytes, (const char *)bytes + size, false};
}

static uint64_t cursor_fail(struct dwarf_cursor *cursor)
{
    cursor->at = cursor->end;
    cursor->failed = true;
    return 0;
}

static uint64_t cursor_fixed(struct dwarf_cursor *cursor, size_t size)
{
    uint64_t value = 0;

    if (size > (size_t)(cursor->end - cursor->at))
        return cursor_fail(cursor);
    memcpy(&value, cursor->at, size);
    cursor->at += size;
    return value;
}

static uint64_t cursor_leb(struct dwarf_cursor *cursor)
{
    uint64_t value;

    return varint_take(&cursor->at, cursor->end, &value) ? value : cursor_fail(cursor);
}

/* A number in the format of a DW_EH_PE encoding. */
static uint64_t cursor_encoded(struct dwarf_cursor *cursor, unsigned encoding)
{
    switch (encoding & FORMAT_BITS) {
    case DW_EH_PE_uleb128:
        return cursor_leb(cursor);
    case DW_EH_PE_udata4:
        return cursor_fixed(cursor, 4);
    case DW_EH_PE_sdata4:
        return (uint64_t)(int32_t)cursor_fixed(cursor, 4);
    case DW_EH_PE_absptr:
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return cursor_fixed(cursor, 8);
    default:
        return cursor_fail(cursor);
    }
}

/* `bias` turns where the bytes are here into their address in the program. */
static uint64_t take_address(struct dwarf_cursor *cursor, unsigned encoding, uint64_t bias)
{
    uint64_t here = (uintptr_t)cursor->at + bias;
    uint64_t value = cursor_encoded(cursor, encoding);
    unsigned base = encoding & ~FORMAT_BITS;

    if (base != DW_EH_PE_absptr && base != DW_EH_PE_pcrel)
        return cursor_fail(cursor);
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
    struct dwarf_cursor cursor =
        cursor_over(entry.cie.augmentation_data, entry.cie.augmentation_data_size);
    for (const char *letter = entry.cie.augmentation + 1; *letter; letter++) {
        if (*letter == 'R')
            encodings.code = (uint8_t)cursor_fixed(&cursor, 1);
        else if (*letter == 'L')
            encodings.handlers = (uint8_t)cursor_fixed(&cursor, 1);
        else if (*letter == 'P')
            cursor_encoded(&cursor, (unsigned)cursor_fixed(&cursor, 1));
        else
            cursor_fail(&cursor); /* such as S: a signal frame, whose extent starts early */
    }
    encodings.usable = !cursor.failed;
    return encodings;
}

void extents_add(struct extents *extents, struct extent extent)
{
    struct extent *added = ARRAY_PUSH(extents->items, extents->count);

    if (added)
        *added = extent;
}

static void write_entry(FILE *reply, struct dwarf_cursor cursor, struct encodings encodings,
                        uint64_t bias)
{
    struct unwind_entry entry = {.start = take_address(&cursor, encodings.code, bias)};

    entry.size = cursor_encoded(&cursor, encodings.code);
    if (cursor_leb(&cursor) && encodings.handlers != DW_EH_PE_omit)
        entry.handlers = take_address(&cursor, encodings.handlers, bias);
    if (!cursor.failed && entry.start && entry.size)
        fwrite(&entry, sizeof entry, 1, reply);
}

/* A helper_job. */
static void write_entries(UNUSED struct text request, const int fds[HELPER_FDS], FILE *reply)
{
    struct image image;

    if (image_open(&image, fds[0]))
        return;
    const unsigned char *ident = (const unsigned char *)elf_getident(image.elf, NULL);
    struct encodings encodings = {.offset = (Dwarf_Off)-1};
    GElf_Shdr header;
    Elf_Data *data = image_data(image_section(&image, NULL, ".eh_frame", &header));
    Dwarf_CFI_Entry entry;

    for (Dwarf_Off at = 0, next;
         ident && data && dwarf_next_cfi(ident, data, true, at, &next, &entry) == 0; at = next) {
        if (dwarf_cfi_cie_p(&entry))
            continue;
        if (entry.fde.CIE_pointer != encodings.offset && entry.fde.CIE_pointer < data->d_size)
            encodings = read_encodings(ident, data, entry.fde.CIE_pointer);
        struct dwarf_cursor cursor =
            cursor_over(entry.fde.start, (size_t)(entry.fde.end - entry.fde.start));
        if (encodings.usable && entry.fde.CIE_pointer == encodings.offset)
            write_entry(reply, cursor, encodings, header.sh_addr - (uintptr_t)data->d_buf);
    }
    image_close(&image);
}

/* Probes rest on this reply, so the helper is a new one, which no other file can have subverted. */
bool extents_add_unwound(struct extents *extents, const struct image *image)
{
    struct helper helper = {0};
    int error = helper_run(&helper, write_entries, TEXT(""), (int[]){image->fd, -1, -1},
                           clock_now() + HELPER_TIMEOUT);
    const struct unwind_entry *entry = (const void *)helper.reply;

    for (size_t left = helper.reply_size / sizeof *entry; left; left--, entry++)
        extents_add(extents,
                    (struct extent){entry->start, entry->size, entry->handlers, true, NULL});
    helper_stop(&helper);
    return !error;
}

void extents_sort(struct extents *extents)
{
    if (extents->count)
        qsort(extents->items, extents->count, sizeof *extents->items, compare_uint64);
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
    struct dwarf_cursor cursor = cursor_over(head, size);
    if (cursor_fixed(&cursor, 1) != DW_EH_PE_omit)
        return 0; /* The handlers count from somewhere else than the function's start. */
    if (cursor_fixed(&cursor, 1) != DW_EH_PE_omit)
        cursor_leb(&cursor); /* where the types are */
    *encoding = (unsigned)cursor_fixed(&cursor, 1);
    uint64_t table_size = cursor_leb(&cursor);
    *address += (uint64_t)(cursor.at - (const char *)head);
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
        for (struct dwarf_cursor cursor = cursor_over(table, size); cursor.at < cursor.end;) {
            cursor_encoded(&cursor, encoding);
            cursor_encoded(&cursor, encoding);
            uint64_t handler = cursor_encoded(&cursor, encoding);
            cursor_leb(&cursor);
            if (handler && handler < extent->size && !cursor.failed)
                visit(context, extent->start + handler);
        }
    }
    free(table);
}
