/* What tells one row of the statistics from another, as one key for a table. */
#ifndef LIB_BASE_ROW_KEY_H
#define LIB_BASE_ROW_KEY_H

#include "lib/base/text.h"

#define ROW_KEY_SIZE (2 * NAME_MAX_BYTES + 2)

/* The name, a NUL, the group, and for async spans another NUL. */
static inline struct text row_key(struct text name, struct text group, bool is_async, char *buffer)
{
    char *end = buffer;

    text_copy(&end, name);
    *end++ = 0;
    text_copy(&end, group);
    *end = 0;
    return (struct text){buffer, (size_t)(end - buffer) + is_async};
}

#endif
