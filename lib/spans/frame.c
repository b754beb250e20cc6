/* The life of one open span, whether on a stack or async: its fields, its filters, its end. */
#include "lib/spans/state.h"

#define MAX_ARGUMENTS 64
#define ARGUMENT_OVERHEAD 32

struct argument argument_of(const struct event *event)
{
    struct argument argument = {.type = event->type, .key = event->name};

    if (event->type == VALUE_STRING)
        argument.string = event->text.data ? event->text : TEXT("");
    else if (event->type == VALUE_DOUBLE)
        argument.real = event->real;
    else
        argument.integer = (int64_t)event->number;
    return argument;
}

static uint64_t argument_backlog(const struct argument *argument)
{
    return ARGUMENT_OVERHEAD + argument->key.size + argument->string.size;
}

static struct argument *copy_argument(struct builder *builder, struct process *process,
                                      struct argument argument)
{
    struct argument *copy =
        budget_alloc(builder, process, sizeof *copy + argument.key.size + argument.string.size);

    if (!copy)
        return NULL;
    char *cursor = (char *)(copy + 1);
    *copy = argument;
    copy->key = text_copy(&cursor, argument.key);
    copy->string = text_copy(&cursor, argument.string);
    builder->backlog += argument_backlog(copy);
    return copy;
}

static void free_argument(struct builder *builder, struct process *process,
                          struct argument *argument)
{
    if (!argument)
        return;
    builder->backlog -= argument_backlog(argument);
    budget_free(builder, process, argument);
}

static void set_label(struct builder *builder, struct process *process, struct frame *frame,
                      struct label *label)
{
    builder->backlog += label_backlog(label) - label_backlog(frame->label);
    label_release(builder, process, frame->label);
    frame->label = label;
}

static bool set_text(struct builder *builder, struct process *process, struct frame *frame,
                     struct text text)
{
    free_argument(builder, process, frame->text);
    frame->text = NULL;
    if (text.size)
        frame->text = copy_argument(builder, process,
                                    (struct argument){.type = VALUE_STRING, .string = text});
    return frame->text || !text.size;
}

/* A marker that lost something to a cap is counted now, and so not again with its span. */
static void count_marker(struct builder *builder, struct frame *frame, bool whole, enum cap cap)
{
    if (whole)
        frame->events++;
    else
        count_capped(builder, cap, 1);
}

/* Names a frame that has no label yet. Fails if the process has used up its memory. */
bool frame_open(struct builder *builder, struct process *process, struct frame *frame,
                const struct event *event)
{
    struct label *label = label_get(builder, process, event->name, event->group, frame->is_async);

    if (!label)
        return false;
    set_label(builder, process, frame, label);
    bool whole = !event->text.size || set_text(builder, process, frame, event->text);
    count_marker(builder, frame, whole, CAP_ARGUMENTS);
    if (event->has_memory)
        memory_note(builder, process, frame, event);
    return true;
}

/* Replaces the fields that an end has, and counts it. */
void frame_amend(struct builder *builder, struct process *process, struct frame *frame,
                 const struct event *event)
{
    bool named = true;

    if (event->name.data || event->group.data) {
        struct label *label =
            label_get(builder, process, event->name.data ? event->name : frame->label->name,
                      event->group.data ? event->group : frame->label->group, frame->is_async);
        if (label)
            set_label(builder, process, frame, label);
        named = label != NULL;
    }
    bool whole = !event->text.data || set_text(builder, process, frame, event->text);
    count_marker(builder, frame, named && whole, named ? CAP_ARGUMENTS : CAP_NAMES);
}

/* A repeated key keeps its last value. */
void frame_set_argument(struct builder *builder, struct process *process, struct frame *frame,
                        const struct event *event)
{
    struct argument **slot = &frame->arguments;
    unsigned position = 0;

    for (; *slot && !text_equal((*slot)->key, event->name); slot = &(*slot)->next)
        position++;
    struct argument *argument =
        position < MAX_ARGUMENTS ? copy_argument(builder, process, argument_of(event)) : NULL;
    if (!event->extra || !argument)
        count_marker(builder, frame, argument != NULL, CAP_ARGUMENTS);
    if (!argument)
        return;
    argument->next = *slot ? (*slot)->next : NULL;
    free_argument(builder, process, *slot);
    *slot = argument;
}

void frame_remove_argument(struct builder *builder, struct process *process, struct argument **slot)
{
    struct argument *argument = *slot;

    *slot = argument->next;
    free_argument(builder, process, argument);
}

/* Whether the span belongs in the statistics. */
bool frame_counts(const struct frame *frame)
{
    return !frame->paused && frame->label->kept;
}

void frame_discard(struct builder *builder, struct process *process, struct frame *frame)
{
    while (frame->arguments)
        frame_remove_argument(builder, process, &frame->arguments);
    if (frame->text)
        set_text(builder, process, frame, TEXT(""));
    set_label(builder, process, frame, NULL);
    budget_free(builder, process, frame->memory);
    frame->memory = NULL;
}

void frame_hold_argument(struct builder *builder, struct thread *thread, const struct event *event)
{
    if (!thread->next) {
        thread->next = budget_alloc(builder, thread->process, sizeof *thread->next);
        if (!thread->next) {
            count_capped(builder, CAP_ARGUMENTS, 1);
            return;
        }
        *thread->next = (struct frame){.label = NULL};
    }
    frame_set_argument(builder, thread->process, thread->next, event);
}

/* Adds the held arguments to a frame, which may be NULL. */
void frame_take_held(struct builder *builder, struct thread *thread, struct frame *frame)
{
    for (struct argument *held; frame && thread->next && (held = thread->next->arguments);) {
        struct argument **slot = &frame->arguments;

        while (*slot && !text_equal((*slot)->key, held->key))
            slot = &(*slot)->next;
        thread->next->arguments = held->next;
        held->next = *slot ? (*slot)->next : NULL;
        free_argument(builder, thread->process, *slot);
        *slot = held;
    }
    if (frame && thread->next)
        frame->events += thread->next->events;
    frame_drop_held(builder, thread);
}

void frame_drop_held(struct builder *builder, struct thread *thread)
{
    if (!thread->next)
        return;
    frame_discard(builder, thread->process, thread->next);
    budget_free(builder, thread->process, thread->next);
    thread->next = NULL;
}

/* Counts and emits a span whose times and place the caller has set. Returns whether it is drawn. */
bool frame_close(struct builder *builder, struct process *process, struct frame *frame,
                 struct span *span, bool too_deep)
{
    struct argument memory[MEMORY_ARGUMENTS];
    bool drawn = false;

    span->name = frame->label->name;
    span->group = frame->label->group;
    span->text = frame->text ? frame->text->string : text_of(NULL);
    span->arguments = frame->arguments;
    span->pid = process->pid;
    span->self = span->duration - frame->children;
    span->biggest_child = frame->biggest_child;
    span->row = frame->label->row;
    span->entered = frame->entered;
    if (frame->memory)
        memory_describe(frame, span, memory);
    if (builder->wants_measure)
        EMIT(builder, measure, span, frame_counts(frame));
    if (frame_counts(frame))
        labels_count(builder, frame->label->row, span);

    if (!frame_counts(frame) || filter_thins(builder->filter, span)) {
        builder->totals.filtered += frame->events;
    } else if (too_deep) {
        count_capped(builder, CAP_DEPTH, frame->events);
    } else {
        if (frame->label->pooled)
            count_capped(builder, CAP_NAMES, frame->events);
        if (builder->wants_span)
            EMIT(builder, span, span);
        drawn = true;
    }
    if (frame->flows)
        flows_settle(builder, frame, drawn);
    frame_discard(builder, process, frame);
    return drawn;
}
