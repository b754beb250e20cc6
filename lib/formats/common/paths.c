/*
 * A span's name is final only at its end, after its children's. So trees grow from the leaves: each
 * thread keeps the merged trees of its ended spans, level by level, until their parent ends. The
 * name of an async or suspended span is known early, so its children go straight to their place.
 *
 * A sample's stack comes later still. A placeholder takes its place in the tree meanwhile.
 */
#include "lib/formats/common/paths.h"

#include "lib/base/array.h"
#include "lib/formats/common/plain.h"
#include "lib/model/call_stack.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_FRAMES 50000
#define MAX_INNER_FRAMES 60000 /* a parent's name is worth more than a leaf's */
#define MAX_FILLED 2048
#define MAX_SAMPLE_FRAMES 256
#define KERNEL_SUFFIX "_[k]" /* as flame-graph tools have it */
#define OTHER_NAMES "(other names)"
#define INCOMPLETE " (incomplete)"

/* Ended spans that share a parent, which is still open or was never seen to begin. */
struct path_level {
    struct path_level *outer;
    struct table frames;
    uint64_t begin; /* of the first */
    uint32_t depth, height;
};

struct path_thread {
    struct table_node node;
    struct path_level *innermost;
};

static void free_frames(struct table *frames)
{
    TABLE_EACH (frames, struct path_frame, frame)
        free_frames(&frame->children);
    table_free(frames);
}

/* Leaves `from` empty. */
static void merge(struct paths *paths, struct table *into, struct table *from)
{
    TABLE_EACH (from, struct path_frame, frame) {
        struct text name = table_key(frame);
        struct path_frame *same = table_find(into, name.data, name.size);

        table_remove(from, frame);
        if (same) {
            same->self += frame->self;
            merge(paths, &same->children, &frame->children);
        } else if (table_add(into, frame, name.data, name.size)) {
            continue;
        } else {
            writer_fail(&paths->writer, ENOMEM);
            free_frames(&frame->children);
        }
        free(frame);
        paths->frame_count--;
    }
}

static struct path_frame *get_frame(struct paths *paths, struct table *frames, struct text name,
                                    size_t limit)
{
    struct path_frame *frame = table_find(frames, name.data, name.size);

    if (frame)
        return frame;
    if (paths->frame_count >= limit)
        return get_frame(paths, frames, TEXT(OTHER_NAMES), SIZE_MAX);
    frame = writer_get_named(&paths->writer, frames, sizeof *frame, name);
    paths->frame_count += frame != NULL;
    return frame;
}

static struct path_frame *get_function(struct paths *paths, struct table *frames, struct text name,
                                       bool is_kernel)
{
    char key[1 + NAME_MAX_BYTES + sizeof KERNEL_SUFFIX] = {PATH_NO_SPAN}, *end = key + 1;

    text_copy(&end, text_cut(name, NAME_MAX_BYTES, (char[NAME_MAX_BYTES]){0}));
    text_copy(&end, is_kernel ? TEXT(KERNEL_SUFFIX) : TEXT(""));

    struct path_frame *frame = get_frame(paths, frames, (struct text){key, end - key}, SIZE_MAX);
    if (frame)
        frame->kind = PATH_FUNCTION;
    return frame;
}

struct pooling {
    struct paths *paths;
    uint64_t *times; /* of the leaves */
    size_t count;
    uint64_t median;
};

static bool may_pool(const struct path_frame *frame)
{
    return frame->kind < PATH_PLACEHOLDER && !frame->children.first &&
           !text_equal(path_frame_name(frame), TEXT(OTHER_NAMES));
}

static void list_leaves(struct pooling *pooling, struct table *frames)
{
    TABLE_EACH (frames, struct path_frame, frame) {
        if (may_pool(frame))
            pooling->times[pooling->count++] = frame->self;
        list_leaves(pooling, &frame->children);
    }
}

/* Also takes a frame that has nothing left but pooled ones, as a one-off name with children has. */
static void pool_leaves(struct pooling *pooling, struct table *frames)
{
    struct paths *paths = pooling->paths;
    struct table pooled = {0};

    TABLE_EACH (frames, struct path_frame, frame) {
        if (frame->kind >= PATH_PLACEHOLDER)
            continue;
        pool_leaves(pooling, &frame->children);

        const struct path_frame *child = table_oldest(&frame->children);
        bool has_own_child = child && (table_next(child) || child->children.first ||
                                       !text_equal(path_frame_name(child), TEXT(OTHER_NAMES)));
        /* A span's own time includes that of its samples. */
        uint64_t time =
            frame->self + (child && (child->kind == PATH_FUNCTION) == (frame->kind == PATH_FUNCTION)
                               ? child->self
                               : 0);
        struct path_frame *other = has_own_child || time > 2 * pooling->median ? NULL
                                   : frame->kind == PATH_FUNCTION
                                       ? get_function(paths, &pooled, TEXT(OTHER_NAMES), false)
                                       : get_frame(paths, &pooled, TEXT(OTHER_NAMES), SIZE_MAX);
        if (!other)
            continue;
        other->self += time;
        paths->frame_count -= 1 + (child != NULL);
        free_frames(&frame->children);
        table_delete(frames, frame);
    }
    merge(paths, frames, &pooled);
}

static void each_tree(struct pooling *pooling, void (*visit)(struct pooling *, struct table *))
{
    visit(pooling, &pooling->paths->roots);
    TABLE_EACH (&pooling->paths->threads, struct path_thread, thread) {
        for (struct path_level *level = thread->innermost; level; level = level->outer)
            visit(pooling, &level->frames);
    }
}

static void lift_samples(struct pooling *pooling, struct table *frames)
{
    struct table lifted = {0};

    TABLE_EACH (frames, struct path_frame, frame) {
        if (frame->kind <= PATH_INCOMPLETE)
            lift_samples(pooling, &frame->children);
        if (frame->kind != PATH_FILLED)
            continue;
        merge(pooling->paths, &lifted, &frame->children);
        table_delete(frames, frame);
        pooling->paths->frame_count--;
    }
    merge(pooling->paths, frames, &lifted);
    pooling->paths->filled_count = 0;
}

/* Pools the cheap frames, so that one-off names cannot crowd out a costly one that comes later. */
static void pool_cheap_frames(struct paths *paths)
{
    if (paths->pooling_delay && paths->pooling_delay--)
        return;
    struct pooling pooling = {paths, .times = calloc(paths->frame_count + 1, sizeof(uint64_t))};
    if (!pooling.times)
        return;
    each_tree(&pooling, lift_samples);
    each_tree(&pooling, list_leaves);
    pooling.median = array_select(pooling.times, pooling.count, pooling.count / 2);
    each_tree(&pooling, pool_leaves);
    free(pooling.times);
    if (paths->frame_count > MAX_FRAMES - MAX_FRAMES / 8)
        paths->pooling_delay = MAX_FRAMES;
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

static struct path_frame *get_owner_frame(struct paths *paths, const struct span_owner *owner)
{
    while (owner && !owner->counts)
        owner = owner->parent;
    if (!owner)
        return NULL;

    struct path_frame *parent = get_owner_frame(paths, owner->parent);
    return get_frame(paths, parent ? &parent->children : &paths->roots,
                     plain_name(owner->label->name), MAX_INNER_FRAMES);
}

static struct table *get_children(struct paths *paths, const struct span_owner *owner)
{
    struct path_frame *frame = get_owner_frame(paths, owner);

    return frame ? &frame->children : &paths->roots;
}

/* Adds the span to its level, above the frames of `inner`, which may be NULL. */
static void add_span(struct paths *paths, struct path_level *level, struct path_level *inner,
                     const struct span *span, bool counts)
{
    char buffer[NAME_MAX_BYTES + sizeof INCOMPLETE];
    const struct span_owner *owner = span->as_owner ? span->as_owner : span->owner;
    struct table *parent = owner ? get_children(paths, owner) : &level->frames;
    uint32_t height = inner ? inner->height : 0;

    /* Ends without begins can pile up without limit. */
    if (counts && !span->is_cut_short &&
        (!span->incomplete || (height && height <= MAX_DRAWN_DEPTH))) {
        struct path_frame *frame =
            get_frame(paths, parent, name_of(span, buffer), height ? MAX_INNER_FRAMES : MAX_FRAMES);
        if (frame) {
            frame->self += span->incomplete ? 0 : span->self;
            frame->kind = span->incomplete ? PATH_INCOMPLETE : PATH_SPAN;
            parent = &frame->children;
            height++;
        }
    }
    if (inner)
        merge(paths, parent, &inner->frames);
    if (!owner && height > level->height)
        level->height = height;
}

static struct path_level *get_level(struct paths *paths, struct path_thread *thread, uint32_t depth,
                                    uint64_t begin)
{
    struct path_level *level = thread->innermost;

    if (level && level->depth == depth)
        return level;
    level = writer_alloc(&paths->writer, sizeof *level);
    if (!level)
        return NULL;
    *level = (struct path_level){.outer = thread->innermost, .begin = begin, .depth = depth};
    return thread->innermost = level;
}

void paths_on_measure(void *state, const struct span *span, bool counts)
{
    struct paths *paths = state;
    struct text serial = {(const char *)&span->thread, sizeof span->thread};
    bool too_deep = span->depth > MAX_DRAWN_DEPTH;

    if (!span->depth && !span->as_owner)
        return;
    if (paths->frame_count >= MAX_FRAMES)
        pool_cheap_frames(paths);
    if (!span->depth) {
        struct path_frame *frame = counts && !span->incomplete && span->as_owner->counts
                                       ? get_owner_frame(paths, span->as_owner)
                                       : NULL;

        if (frame)
            frame->self += span->self;
        return;
    }
    struct path_thread *thread =
        writer_get_named(&paths->writer, &paths->threads, sizeof *thread, serial);
    if (!thread)
        return;

    /* By time and not by depth, since a span with no begin encloses earlier top-level ones. */
    struct path_level *inner = thread->innermost;
    if (inner && inner->begin > span->begin && !too_deep)
        thread->innermost = inner->outer;
    else
        inner = NULL;
    struct path_level *level =
        get_level(paths, thread, too_deep ? MAX_DRAWN_DEPTH + 1 : span->depth, span->begin);
    if (level)
        add_span(paths, level, inner, span, counts);
    if (inner)
        free_frames(&inner->frames);
    free(inner);
}

struct placeholder {
    struct table_node node;
    struct path_frame *frame;
};

void paths_on_sample_place(void *state, const struct sample *sample)
{
    struct paths *paths = state;
    struct text serial = {(const char *)&sample->thread, sizeof sample->thread};
    struct path_thread *thread =
        writer_get_named(&paths->writer, &paths->threads, sizeof *thread, serial);
    struct path_level *level =
        thread && !sample->owner ? get_level(paths, thread, sample->depth + 1, sample->time) : NULL;
    /* A second NUL tells it from a function. */
    const uint64_t key[] = {PATH_NO_SPAN, sample->id};

    if (!level && !sample->owner)
        return;
    if (level)
        level->height = (uint32_t)later(level->height, 1);

    struct path_frame *frame =
        get_frame(paths, level ? &level->frames : get_children(paths, sample->owner),
                  (struct text){(const char *)key, sizeof key}, SIZE_MAX);
    struct placeholder *placeholder =
        writer_get_named(&paths->writer, &paths->placeholders, sizeof *placeholder,
                         (struct text){(const char *)&sample->id, sizeof sample->id});
    if (frame)
        frame->kind = placeholder ? PATH_PLACEHOLDER : PATH_FILLED;
    if (placeholder)
        placeholder->frame = frame;
}

/* The frames in which every thread starts say nothing. */
static void fill_placeholder(struct paths *paths, struct path_frame *frame,
                             const struct sample *sample)
{
    struct stack_line lines[MAX_SAMPLE_FRAMES];
    struct text rest = sample->frames;
    size_t count = 0, outermost_own = 0;

    frame->kind = PATH_FILLED;
    while (count < MAX_SAMPLE_FRAMES && call_stack_next(&rest, &lines[count]))
        outermost_own = lines[count++].is_own ? count : outermost_own;
    for (count = outermost_own ?: count; count && frame; count--) {
        frame = get_function(paths, &frame->children, lines[count - 1].function,
                             lines[count - 1].is_kernel);
        if (frame && count == 1)
            frame->self += sample->period;
    }
}

void paths_on_sample(void *state, const struct sample *sample)
{
    struct paths *paths = state;
    struct placeholder *placeholder =
        table_find(&paths->placeholders, &sample->id, sizeof sample->id);

    if (placeholder && placeholder->frame && !paths->writer.output->error)
        fill_placeholder(paths, placeholder->frame, sample);
    table_delete(&paths->placeholders, placeholder);
    if (placeholder && (++paths->filled_count == MAX_FILLED || paths->frame_count >= MAX_FRAMES))
        each_tree(&(struct pooling){.paths = paths}, lift_samples);
    if (paths->frame_count >= MAX_FRAMES)
        pool_cheap_frames(paths);
}

static uint64_t sampled_time(const struct table *frames)
{
    uint64_t time = 0;

    TABLE_EACH (frames, const struct path_frame, frame)
        time += frame->kind == PATH_FUNCTION ? frame->self + sampled_time(&frame->children) : 0;
    return time;
}

static void scale_samples(struct table *frames, uint64_t to, uint64_t from)
{
    TABLE_EACH (frames, struct path_frame, frame) {
        if (frame->kind != PATH_FUNCTION)
            continue;
        frame->self = (uint64_t)((unsigned __int128)frame->self * to / from);
        scale_samples(&frame->children, to, from);
    }
}

/* Samples take their time out of their span's, so that each span stays as wide as it was. */
static void fit_samples(struct table *frames)
{
    TABLE_EACH (frames, struct path_frame, frame) {
        uint64_t sampled = frame->kind == PATH_SPAN ? sampled_time(&frame->children) : 0;

        if (sampled > frame->self) {
            scale_samples(&frame->children, frame->self, sampled);
            sampled = sampled_time(&frame->children);
        }
        frame->self -= sampled;
        if (frame->kind <= PATH_INCOMPLETE)
            fit_samples(&frame->children);
    }
}

void paths_finish(struct paths *paths)
{
    lift_samples(&(struct pooling){.paths = paths}, &paths->roots);
    /* Their span has ended under a name that is left out, or was never complete. */
    TABLE_EACH (&paths->roots, struct path_frame, frame) {
        if (frame->kind <= PATH_INCOMPLETE)
            continue;
        free_frames(&frame->children);
        table_delete(&paths->roots, frame);
    }
    fit_samples(&paths->roots);
}

static void retire(struct paths *paths, struct path_thread *thread)
{
    while (thread->innermost) {
        struct path_level *level = thread->innermost;

        thread->innermost = level->outer;
        merge(paths, &paths->roots, &level->frames);
        free(level);
    }
    table_delete(&paths->threads, thread);
}

void paths_on_thread_end(void *state, uint32_t serial)
{
    struct paths *paths = state;
    struct path_thread *thread = table_find(&paths->threads, &serial, sizeof serial);

    if (thread)
        retire(paths, thread);
}

/* Nothing later encloses what came before a gap or an exec. Its spans end after this call. */
void paths_on_event(void *state, const struct event *event)
{
    struct paths *paths = state;

    if (paths->restarted)
        paths_on_thread_end(paths, paths->restarted);
    paths->restarted = event->kind == EVENT_GAP || event->kind == EVENT_EXEC ? event->thread : 0;
}

void paths_release(void *state)
{
    struct paths *paths = state;

    TABLE_EACH (&paths->threads, struct path_thread, thread)
        retire(paths, thread);
    free_frames(&paths->roots);
    table_free(&paths->placeholders);
}
