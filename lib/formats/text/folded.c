/* Folded stacks: a line for each distinct stack, with its self time in nanoseconds. */
#include "lib/formats/common/paths.h"
#include "lib/formats/common/plain.h"

static bool is_number(struct text text, size_t from)
{
    for (size_t at = from; at < text.size; at++) {
        if ((text.data[at] < '0' || text.data[at] > '9') && (text.data[at] != '.' || at == from))
            return false;
    }
    return from < text.size;
}

static const char *hide_separators(struct text text, size_t at, uint32_t character)
{
    /* flamegraph.pl would read "item 7 100" as a stack with two counts. */
    if (character == ' ' && is_number(text, at + 1))
        return "\xc2\xa0";
    return character == ';' ? "\\x3b" : NULL;
}

struct path {
    const struct path *outer;
    struct text name;
};

static void write_path(struct output *output, const struct path *path)
{
    if (path->outer) {
        write_path(output, path->outer);
        output_string(output, ";");
    }
    plain_text(output, "", path->name, hide_separators);
}

static void write_frames(struct output *output, const struct table *frames,
                         const struct path *outer)
{
    TABLE_EACH (frames, struct path_frame, frame) {
        struct path path = {outer, path_frame_name(frame)};

        if (frame->self) {
            write_path(output, &path);
            output_field(output, " ", frame->self);
            output_end_record(output, "\n");
        }
        write_frames(output, &frame->children, &path);
    }
}

static void on_finish(void *state, UNUSED const struct report *report)
{
    struct paths *paths = state;

    paths_finish(paths);
    write_frames(paths->writer.output, &paths->roots, NULL);
}

const struct format folded_format = {
    .name = "folded",
    .extension = ".folded",
    .description = "stacks with their self time, for flame-graph tools",
    .state_size = sizeof(struct paths),
    .ops = {PATHS_OPS, .finish = on_finish},
    .release = paths_release,
};
