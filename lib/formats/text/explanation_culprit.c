/* The culprit of a cause or a step, in words. */
#include "lib/formats/text/culprits.h"
#include "lib/formats/text/explanation.h"

#include <inttypes.h>

#define MAX_SHOWN_NAME 100
#define MAX_SHOWN_STATEMENT 200

static struct text text_of_name(const struct name *name)
{
    return name ? name->text : text_of(NULL);
}

static struct string shown(const struct name *name)
{
    return printable(text_cut(name->text, MAX_SHOWN_NAME, (char[MAX_SHOWN_NAME]){0}));
}

static void add_others(struct string *text, uint32_t count, const char *noun)
{
    if (count)
        string_append(text->text, " and %s other%s%s", format_count(count).text, noun,
                      plural(count));
}

/* Ids are added only where a name alone would not tell it from the waiter's own threads. */
static struct string describe_by(const struct culprit *culprit)
{
    const struct blame *blame = &culprit->blame;

    if (blame->is_in_other_process)
        return describe_other(&(struct other_thread){
            blame->by->text, text_of_name(blame->by_process), blame->pid, blame->tid});
    if (blame->by == blame->by_process)
        return string_format("%.500s (tid %" PRIu32 ")", shown(blame->by).text, blame->tid);
    return shown(blame->by);
}

static void add_wait(struct string *text, const struct culprit *culprit)
{
    const struct blame *blame = &culprit->blame;
    struct string blocker = describe_blocker(text_of_name(blame->on), text_of_name(blame->call));

    string_append(text->text, "%s", blocker.text);
    if (blame->on)
        add_others(text, culprit->other_objects, "");
    if (blame->function)
        string_append(text->text, "%s %s",
                      strncmp(blocker.text, " in", strlen(" in")) == 0 ? ", from" : " in",
                      shown(blame->function).text);
    if (blame->by)
        string_append(text->text, ", %s %s", holder_words(blame->is_lock, blame->is_last_reader),
                      describe_by(culprit).text);
}

static void add_hot_code(struct string *text, const struct culprit *culprit)
{
    const struct name *call = culprit->blame.call;

    for (size_t i = 0; i < MAX_HOT_FUNCTIONS && culprit->hot[i].name; i++) {
        string_append(text->text, "%s %.0f%% in %s", i ? "," : ":", 100 * culprit->hot[i].share,
                      shown(culprit->hot[i].name).text);
        if (!i && call)
            string_append(text->text, " (mostly in %s%s)", shown(call).text,
                          text_equal(call->text, TEXT(ON_PAGE_FAULT)) ? "s" : "");
    }
    if (culprit->hot_caller)
        string_append(text->text, "%s under %s", culprit->hot->name ? "," : ":",
                      shown(culprit->hot_caller).text);
}

static void add_link(struct string *text, const struct culprit *culprit, bool is_first)
{
    const struct blame *blame = &culprit->blame;

    if (blame->kind == BLAME_STALL) {
        struct string name = blame->by   ? describe_by(culprit)
                             : blame->on ? printable(blame->on->text)
                                         : string_format("an unnamed thread");

        string_append(text->text, "%s", describe_stall(blame->stall, name.text).text);
    } else if (blame->kind == BLAME_WAIT) {
        /* "which was in fdatasync" needs no more. */
        if (!is_first && blame->call)
            *strrchr(text->text, ' ') = 0;
        else
            string_append(text->text, "blocked");
        add_wait(text, culprit);
    } else if (is_first) {
        string_append(text->text, "on a CPU");
        add_hot_code(text, culprit);
    } else {
        string_append(text->text, "on a CPU%s%s", blame->function ? " in " : "",
                      blame->function ? shown(blame->function).text : "");
    }
    if (blame->by)
        add_others(text, culprit->other_threads, " thread");
    if (blame->in)
        string_append(text->text, " in span \"%s\"", shown(blame->in).text);
}

struct string describe_culprit(const struct culprit *culprit)
{
    struct string text = {""};

    add_link(&text, culprit, true);
    for (const struct culprit *next; (next = culprit->holder); culprit = next) {
        string_append(text.text, ", which %s %s", culprit->other_threads ? "were" : "was",
                      next->is_partial ? "mostly " : "");
        add_link(&text, next, false);
    }
    return text;
}

static struct string quoted(const struct name *statement)
{
    char cut[MAX_SHOWN_STATEMENT];

    return string_format("\"%.1000s\"", printable(text_cut(statement->text, sizeof cut, cut)).text);
}

static void write_note(const struct explanation_writer *writer, const struct culprit *culprit,
                       bool is_step, const char *text)
{
    struct explained_row row = {.is_step = is_step, .is_note = true};

    string_append(row.state.text, "%s %s", describe_by(culprit).text, text);
    writer->row(writer->context, &row);
}

void culprit_write_notes(const struct culprit *culprit, bool is_step,
                         const struct explanation_writer *writer)
{
    for (; culprit && culprit->blame.by; culprit = culprit->holder) {
        const struct blame *blame = &culprit->blame;
        struct string text = {""};

        if (blame->statement)
            string_append(text.text, "was running %s", quoted(blame->statement).text);
        if (blame->earlier_statement)
            string_append(text.text, "%s %s", blame->statement ? ", after" : "had last run",
                          quoted(blame->earlier_statement).text);
        if (*text.text)
            write_note(writer, culprit, is_step, text.text);
        if (blame->release)
            write_note(writer, culprit, is_step,
                       string_format("%s in %.4000s",
                                     blame->is_lock ? "released it" : "ended the wait",
                                     describe_frames(blame->release->text).text)
                           .text);
    }
}
