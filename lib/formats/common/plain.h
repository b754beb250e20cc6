/* Pieces that the line-based formats share. */
#pragma once

#include "lib/base/output.h"
#include "lib/stats/stats.h"

/* Returns what a format writes in place of the character at offset `at`, or NULL. */
typedef const char *plain_rule(struct text text, size_t at, uint32_t character);

/* Writes the prefix, and the text with the rule if any. Controls and bad bytes become \xNN. */
void plain_text(struct output *output, const char *prefix, struct text text, plain_rule *rule);
void plain_repeat(struct output *output, char byte, size_t count);
/* The prefix, and then such as "1.204 ms", to the nearest microsecond. */
void plain_milliseconds(struct output *output, const char *prefix, uint64_t ns);
/* A line after `prefix` for each way in which markers are missing. Quotes nothing from a target. */
void plain_losses(struct output *output, const struct report *report, const char *prefix);

static inline struct text plain_name(struct text name)
{
    return name.size ? name : TEXT("(empty)");
}

#define MAX_NAME_COLUMN 40 /* a longer title pushes its own row aside */

/* A span's name and group as a table shows them on a terminal: "load [io]", "job (async)". */
struct title {
    char text[2 * PRINTABLE_SIZE(NAME_MAX_BYTES) + sizeof " [] (async)"];
    int width;
};

struct title title_make(struct text name, struct text group, bool says_async);

static inline struct title title_of_label(const struct label *label)
{
    return title_make(label->name, label->group, label->has_namesake);
}
