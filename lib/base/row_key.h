/* A name and a group as one key for a table, with a NUL between them. */
#ifndef LIB_BASE_ROW_KEY_H
#define LIB_BASE_ROW_KEY_H

#include "lib/base/text.h"

#define ROW_KEY_SIZE (2 * NAME_MAX_BYTES + 1)

static inline struct text row_key(struct text name, struct text group, char *buffer)
{
    char *end = buffer;

    text_copy(&end, name);
    *end++ = 0;
    text_copy(&end, group);
    return (struct text){buffer, (size_t)(end - buffer)};
}

#endif
