#include "lib/formats/otlp/otlp.h"

#include <ctype.h>
#include <stdlib.h>

static struct text trim(const char *string)
{
    struct text text = text_of(string + strspn(string, " \t"));

    while (text.size && isblank((unsigned char)text.data[text.size - 1]))
        text.size--;
    return text;
}

/* In place. A percent sign that starts no escape stands for itself. */
static struct text decode(struct text text)
{
    char *to = (char *)text.data;

    for (size_t i = 0; i < text.size; i++) {
        const char *at = text.data + i;

        if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            *to++ = (char)strtoul((char[]){at[1], at[2], 0}, NULL, 16);
            i += 2;
        } else {
            *to++ = *at;
        }
    }
    return (struct text){text.data, (size_t)(to - text.data)};
}

bool pairs_parse(struct pairs *pairs, const char *list)
{
    char *rest = pairs->storage = strdup(list ? list : "");

    pairs->count = 0;
    for (char *value; (value = strsep(&rest, ","));) {
        struct text key = trim(strsep(&value, "="));

        if (!value && key.size == 0)
            continue;
        if (!value || key.size == 0 || pairs->count == MAX_PAIRS)
            return false;
        pairs->items[pairs->count].key = decode(key);
        pairs->items[pairs->count++].value = decode(trim(value));
    }
    return pairs->storage != NULL;
}
