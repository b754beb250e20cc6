/* --memory: a process's peak resident size and page faults, on its spans and as counters. */
#include "lib/spans/state.h"

/* A running process has had at least one fault, so zero can stand for unknown. */
static const struct memory_use *if_known(const struct memory_use *use)
{
    return use->max_rss_kb || use->minor_faults ? use : NULL;
}

void memory_note(struct builder *builder, struct process *process, struct frame *frame,
                 const struct event *event)
{
    if (!frame->memory) {
        frame->memory = budget_alloc(builder, process, 2 * sizeof *frame->memory);
        if (!frame->memory)
            return;
        memset(frame->memory, 0, 2 * sizeof *frame->memory);
    }
    frame->memory[event->kind == EVENT_END] = event->memory;
}

static void prepend(struct span *span, struct argument *argument, struct text key, uint64_t value)
{
    for (const struct argument *own = span->arguments; own; own = own->next) {
        if (text_equal(own->key, key))
            return;
    }
    *argument = (struct argument){
        .next = (struct argument *)span->arguments, .key = key, .integer = (int64_t)value};
    span->arguments = argument;
}

/* Timelines show the peak at the span's end, and the process's faults during it. */
void memory_describe(const struct frame *frame, struct span *span,
                     struct argument storage[MEMORY_ARGUMENTS])
{
    const struct memory_use *begin = span->memory_begin = if_known(&frame->memory[0]);
    const struct memory_use *end = span->memory_end = if_known(&frame->memory[1]);

    /* A reading taken as a thread exits can count that thread twice. */
    if (begin && end && end->minor_faults >= begin->minor_faults &&
        end->major_faults >= begin->major_faults) {
        prepend(span, storage++, TEXT("major_faults"), end->major_faults - begin->major_faults);
        prepend(span, storage++, TEXT("minor_faults"), end->minor_faults - begin->minor_faults);
    }
    if (end)
        prepend(span, storage, TEXT("max_rss_kb"), end->max_rss_kb);
}

/* All three only rise, so a lower reading is an older one from another thread. */
static void plot(struct builder *builder, struct point point, uint64_t *plotted, uint64_t value)
{
    struct argument argument = {.key = TEXT("value"), .integer = (int64_t)value};

    if (value <= *plotted)
        return;
    *plotted = value;
    point.value = &argument;
    EMIT(builder, counter, &point);
}

void memory_plot(struct builder *builder, struct process *process, const struct event *event)
{
    struct point point = {
        .group = OWN_GROUP, .time = event->time, .pid = process->pid, .tid = process->pid};

    point.name = TEXT("max_rss_kb");
    plot(builder, point, &process->plotted.max_rss_kb, event->memory.max_rss_kb);
    point.name = TEXT("minor_faults");
    plot(builder, point, &process->plotted.minor_faults, event->memory.minor_faults);
    point.name = TEXT("major_faults");
    plot(builder, point, &process->plotted.major_faults, event->memory.major_faults);
}
