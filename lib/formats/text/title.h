/* A span's name and group as a table shows them on a terminal: "load [io]", "job (async)". */
#ifndef LIB_FORMATS_TEXT_TITLE_H
#define LIB_FORMATS_TEXT_TITLE_H

#include "lib/base/text.h"

#define MAX_NAME_COLUMN 40 /* a longer title pushes its own row aside */

struct title {
    char text[2 * PRINTABLE_SIZE(NAME_MAX_BYTES) + sizeof " [] (async)"];
    int width;
};

struct title title_make(struct text name, struct text group, bool says_async);

#endif
