#include "lib/formats/text/title.h"

#include "lib/formats/common/plain.h"

#include <stdio.h>

struct title title_make(struct text name, struct text group, bool says_async)
{
    char shown_name[PRINTABLE_SIZE(NAME_MAX_BYTES)];
    char shown_group[PRINTABLE_SIZE(NAME_MAX_BYTES)];
    const char *kind = says_async ? " (async)" : "";
    struct title title = {.width = 0};

    text_printable(plain_name(name), shown_name, sizeof shown_name);
    text_printable(group, shown_group, sizeof shown_group);
    if (text_equal(group, TEXT("Default")))
        snprintf(title.text, sizeof title.text, "%s%s", shown_name, kind);
    else
        snprintf(title.text, sizeof title.text, "%s [%s]%s", shown_name, shown_group, kind);
    for (const char *byte = title.text; *byte; byte++)
        title.width += (*byte & 0xc0) != 0x80;
    return title;
}
