#include "loader/symbols/cursor.h"

#include <dwarf.h>

uint64_t cursor_fail(struct cursor *cursor)
{
    cursor->rest.size = 0;
    cursor->failed = true;
    return 0;
}

struct cursor cursor_take(struct cursor *cursor, uint64_t size)
{
    struct cursor taken = {{cursor->rest.data, size}, cursor->failed};

    if (size > cursor->rest.size) {
        cursor_fail(cursor);
        return *cursor;
    }
    cursor->rest = (struct text){cursor->rest.data + size, cursor->rest.size - size};
    return taken;
}

uint64_t cursor_fixed(struct cursor *cursor, size_t size)
{
    struct cursor bytes = cursor_take(cursor, size);
    uint64_t value = 0;

    if (bytes.rest.size)
        memcpy(&value, bytes.rest.data, bytes.rest.size);
    return value;
}

uint64_t cursor_leb(struct cursor *cursor, bool is_signed)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = cursor_fixed(cursor, 1);

        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return is_signed && (byte & 0x40) ? value | ~UINT64_C(0x7f) << shift : value;
    }
    return cursor_fail(cursor);
}

uint64_t cursor_encoded(struct cursor *cursor, unsigned encoding)
{
    switch (encoding & CURSOR_FORMAT_BITS) {
    case DW_EH_PE_uleb128:
        return cursor_leb(cursor, false);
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
