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

/* A row's name as a table shows it on a terminal: "load [io]", "job (async)", "query sql=BEGIN". */
struct title {
    char text[sizeof(struct string)];
    int width;
    bool has_values;
};

/* `values` is as from split_title(). */
struct title title_make(struct text name, struct text group, bool says_async, struct text values);
struct title title_of_row(const struct row *row, const struct split *split);
/* The width of a column that has this title too. A very long one pushes only its own row aside. */
int title_widen(const struct title *title, int column);

static inline struct title title_of_label(const struct label *label)
{
    return title_make(label->name, label->group, label->has_namesake, text_of(NULL));
}

/* Such as `text="miss", width=640`, safe for a terminal. Long strings are cut, and many left out.
 */
struct string plain_arguments(struct text text, const struct argument *arguments, size_t left_out);
/* Cuts printable text to a width, with an ellipsis. A width of 0 is no limit. */
void plain_cut(char *string, int width);
/* Writes lines of printable text, broken at spaces to fit the output's `columns`. */
void plain_wrap(struct output *output, struct text lines);
/* In single quotes, if a shell needs them. Where it is not printable, a glob that matches it. */
struct string plain_shell_word(struct text word);
