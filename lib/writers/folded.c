/*
 * Folded stacks: a line for each distinct stack, with its self time in nanoseconds.
 *
 * A span's name is final only at its end, after its children's. So trees grow from the leaves: each
 * thread keeps the merged trees of its ended spans, level by level, until their parent ends.
 */
#include "lib/writers/plain.h"
#include "lib/writers/writer.h"

#include <errno.h>

#define MAX_FRAMES 50000
#define MAX_INNER_FRAMES 60000 /* a parent's name is worth more than a leaf's */
#define INCOMPLETE " (incomplete)"

struct frame {
    struct table_node node;
    struct table children;
    uint64_t self;
    struct text name;
};

/* Ended spans that share a parent, which is still open or was never seen to begin. */
struct level {
    struct level *outer;
    struct table frames;
    uint64_t begin; /* of the first */
    uint32_t depth, height;
};

struct thread {
    struct table_node node;
    struct level *innermost;
};

struct folded {
    struct writer writer;
    struct table threads, roots;
    size_t frame_count;
    uint32_t restarted; /* a thread whose stack the last event cut, or 0 */
};

static void free_frames(struct table *frames)
{
    TABLE_EACH (frames, struct frame, frame)
        free_frames(&frame->children);
    table_free(frames);
}

/* Leaves `from` empty. */
static void merge(struct folded *folded, struct table *into, struct table *from)
{
    TABLE_EACH (from, struct frame, frame) {
        struct frame *twin = table_find(into, frame->name.data, frame->name.size);

        table_remove(from, frame);
        if (twin) {
            twin->self += frame->self;
            merge(folded, &twin->children, &frame->children);
        } else if (table_add(into, frame, frame->name.data, frame->name.size)) {
            continue;
        } else {
            writer_fail(&folded->writer, ENOMEM);
            free_frames(&frame->children);
        }
        free(frame);
        folded->frame_count--;
    }
}

static struct frame *get_frame(struct folded *folded, struct table *frames, struct text name,
                               size_t limit)
{
    struct frame *frame = table_find(frames, name.data, name.size);

    if (frame)
        return frame;
    if (folded->frame_count >= limit)
        return get_frame(folded, frames, TEXT("(other names)"), SIZE_MAX);
    frame = writer_add_named(&folded->writer, frames, sizeof *frame, name);
    if (frame) {
        frame->name = (struct text){(const char *)(frame + 1), name.size};
        folded->frame_count++;
    }
    return frame;
}

static struct text name_of(const struct span *span, char *buffer)
{
    char *end = buffer;

    if (span->depth > MAX_DRAWN_DEPTH)
        return TEXT("(deeper)");
    if (!span->incomplete)
        return plain_name(span->name);
    text_copy(&end, plain_name(span->name));
    text_copy(&end, TEXT(INCOMPLETE));
    return (struct text){buffer, end - buffer};
}

/* Adds the span to its level, above the frames of `inner`, which may be NULL. */
static void add_span(struct folded *folded, struct level *level, struct level *inner,
                     const struct span *span, bool counts)
{
    char buffer[NAME_MAX_BYTES + sizeof INCOMPLETE];
    struct table *parent = &level->frames;
    uint32_t height = inner ? inner->height : 0;

    /* Ends without begins can pile up without limit. */
    if (counts && (!span->incomplete || (height && height <= MAX_DRAWN_DEPTH))) {
        struct frame *frame = get_frame(folded, parent, name_of(span, buffer),
                                        height ? MAX_INNER_FRAMES : MAX_FRAMES);
        if (frame) {
            frame->self += span->incomplete ? 0 : span->self;
            parent = &frame->children;
            height++;
        }
    }
    if (inner)
        merge(folded, parent, &inner->frames);
    if (height > level->height)
        level->height = height;
}

static struct level *get_level(struct folded *folded, struct thread *thread, uint32_t depth,
                               uint64_t begin)
{
    struct level *level = thread->innermost;

    if (level && level->depth == depth)
        return level;
    level = malloc(sizeof *level);
    if (!level) {
        writer_fail(&folded->writer, ENOMEM);
        return NULL;
    }
    *level = (struct level){.outer = thread->innermost, .begin = begin, .depth = depth};
    return thread->innermost = level;
}

static void on_measure(void *state, const struct span *span, bool counts)
{
    struct folded *folded = state;
    struct text serial = {(const char *)&span->thread, sizeof span->thread};
    bool too_deep = span->depth > MAX_DRAWN_DEPTH;

    if (!span->depth)
        return;
    struct thread *thread = table_find(&folded->threads, serial.data, serial.size);
    if (!thread)
        thread = writer_add_named(&folded->writer, &folded->threads, sizeof *thread, serial);
    if (!thread)
        return;

    /* By time and not by depth, since a span with no begin encloses earlier top-level ones. */
    struct level *inner = thread->innermost;
    if (inner && inner->begin > span->begin && !too_deep)
        thread->innermost = inner->outer;
    else
        inner = NULL;
    struct level *level =
        get_level(folded, thread, too_deep ? MAX_DRAWN_DEPTH + 1 : span->depth, span->begin);
    if (level)
        add_span(folded, level, inner, span, counts);
    if (inner)
        free_frames(&inner->frames);
    free(inner);
}

static void retire(struct folded *folded, struct thread *thread)
{
    while (thread->innermost) {
        struct level *level = thread->innermost;

        thread->innermost = level->outer;
        merge(folded, &folded->roots, &level->frames);
        free(level);
    }
    table_remove(&folded->threads, thread);
    free(thread);
}

static void on_thread_end(void *state, uint32_t serial)
{
    struct folded *folded = state;
    struct thread *thread = table_find(&folded->threads, &serial, sizeof serial);

    if (thread)
        retire(folded, thread);
}

/* Nothing later encloses what came before a gap or an exec. Its spans end after this call. */
static void on_event(void *state, const struct event *event)
{
    struct folded *folded = state;

    if (folded->restarted)
        on_thread_end(folded, folded->restarted);
    folded->restarted = event->kind == EVENT_GAP || event->kind == EVENT_EXEC ? event->thread : 0;
}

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
    plain_text(output, path->name, hide_separators);
}

static void write_frames(struct output *output, const struct table *frames,
                         const struct path *outer)
{
    TABLE_EACH (frames, struct frame, frame) {
        struct path path = {outer, frame->name};

        if (frame->self) {
            write_path(output, &path);
            output_string(output, " ");
            output_number(output, frame->self);
            output_string(output, "\n");
            output_boundary(output);
        }
        write_frames(output, &frame->children, &path);
    }
}

static void on_finish(void *state, __attribute__((unused)) const struct report *report)
{
    struct folded *folded = state;

    write_frames(folded->writer.output, &folded->roots, NULL);
}

static void release(void *state)
{
    struct folded *folded = state;

    TABLE_EACH (&folded->threads, struct thread, thread)
        retire(folded, thread);
    free_frames(&folded->roots);
}

const struct format folded_format = {
    .name = "folded",
    .extension = ".folded",
    .description = "stacks with their self time, for flame-graph tools",
    .state_size = sizeof(struct folded),
    .ops = {.event = on_event,
            .measure = on_measure,
            .thread_end = on_thread_end,
            .finish = on_finish},
    .release = release,
};
