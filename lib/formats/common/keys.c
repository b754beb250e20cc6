#include "lib/formats/common/keys.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define PREFIX "user_"
#define MAX_RENAMED 128 /* more than a span has arguments */

struct renaming {
    const struct argument *arguments;
    const struct reserved_keys *reserved;
    uint64_t given[MAX_RENAMED]; /* hashes of the new keys so far */
    size_t count;
    char key[MAX_RENAMED * sizeof PREFIX + PRINTABLE_SIZE(NAME_MAX_BYTES)];
};

static bool is_reserved(const struct reserved_keys *reserved, struct text key)
{
    for (size_t i = 0; reserved && i < reserved->count; i++) {
        if (text_equal(reserved->keys[i], key))
            return true;
    }
    return false;
}

static bool is_utf8(struct text text)
{
    uint32_t character;

    for (size_t at = 0, size; at < text.size; at += size) {
        size = text.data[at] & 0x80
                   ? text_decode((struct text){text.data + at, text.size - at}, &character)
                   : 1;
        if (!size)
            return false;
    }
    return true;
}

/* Whether another argument would be written with the same key. */
static bool has_double(const struct argument *arguments, const struct argument *argument,
                       struct text key)
{
    char ours[REPAIRED_SIZE(sizeof((struct renaming *)0)->key)];
    char theirs[REPAIRED_SIZE(NAME_MAX_BYTES)];

    key = text_repair(key, ours);
    for (; arguments; arguments = arguments->next) {
        if (arguments != argument && text_equal(key, text_repair(arguments->key, theirs)))
            return true;
    }
    return false;
}

static bool is_taken(const struct renaming *renaming, const struct argument *argument,
                     struct text key)
{
    uint64_t hash = XXH3_64bits(key.data, key.size);

    for (size_t i = 0; i < renaming->count; i++) {
        if (renaming->given[i] == hash)
            return true;
    }
    return is_reserved(renaming->reserved, key) || has_double(renaming->arguments, argument, key);
}

/* Spells out invalid bytes as \xNN, and then adds prefixes until the key is free. */
static struct text rename_key(struct renaming *renaming, const struct argument *argument)
{
    char *start = renaming->key + MAX_RENAMED * sizeof PREFIX;
    size_t size = strlen(text_printable(argument->key, start, PRINTABLE_SIZE(NAME_MAX_BYTES)));

    for (int i = 0; i < MAX_RENAMED && is_taken(renaming, argument, (struct text){start, size});
         i++) {
        start -= strlen(PREFIX);
        size += text_copy(&(char *){start}, TEXT(PREFIX)).size;
    }
    if (renaming->count < MAX_RENAMED)
        renaming->given[renaming->count++] = XXH3_64bits(start, size);
    return (struct text){start, size};
}

void keys_visit(const struct argument *arguments, const struct reserved_keys *reserved,
                void (*visit)(void *, const struct argument *), void *context)
{
    struct renaming renaming;

    renaming.arguments = arguments;
    renaming.reserved = reserved;
    renaming.count = 0;
    for (const struct argument *argument = arguments; argument; argument = argument->next) {
        struct argument shown = *argument;

        if (is_reserved(reserved, argument->key) ||
            (!is_utf8(argument->key) && has_double(arguments, argument, argument->key)))
            shown.key = rename_key(&renaming, argument);
        visit(context, &shown);
    }
}
