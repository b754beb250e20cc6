/* The life of one open span, whether on a stack or async: its strings, its filters, its end. */
#include "lib/spans/parts.h"

static bool set_text(struct process *process, struct frame *frame, struct text text)
{
    argument_remove(process, &frame->text);
    if (text.size)
        frame->text =
            argument_new(process, text_of(NULL), (struct value){VALUE_STRING, .string = text});
    return frame->text || !text.size;
}

/* A marker that lost something to a cap is counted now, and so not again with its span. */
static void count_marker(struct builder *builder, struct frame *frame, bool is_whole, enum cap cap)
{
    if (is_whole)
        frame->arguments.events++;
    else
        count_capped(builder->totals, cap, 1);
}

bool frame_open(struct process *process, struct frame *frame, const struct span_edge *edge)
{
    if (!frame_set_label(process, frame, edge->name, edge->group))
        return false;
    frame->serial = ++process->builder->last_serial;
    count_marker(process->builder, frame, !edge->text.size || set_text(process, frame, edge->text),
                 CAP_ARGUMENTS);
    return true;
}

void frame_amend(struct process *process, struct frame *frame, const struct span_edge *edge)
{
    bool is_named =
        (!edge->name.data && !edge->group.data) ||
        frame_set_label(process, frame, edge->name.data ? edge->name : frame->label->name,
                        edge->group.data ? edge->group : frame->label->group);
    bool has_text = !edge->text.data || set_text(process, frame, edge->text);

    count_marker(process->builder, frame, is_named && has_text,
                 is_named ? CAP_ARGUMENTS : CAP_NAMES);
}

void frame_discard(struct process *process, struct frame *frame)
{
    arguments_move(process, NULL, &frame->arguments);
    argument_remove(process, &frame->text);
    frame_drop_label(process, frame);
    budget_free(process, frame->readings);
    frame->readings = NULL;
    owner_release(process, frame->owner);
    owner_release(process, frame->as_owner);
    frame->owner = frame->as_owner = NULL;
}

/* Without the scheduler's times, all of an idle span's own time is taken for waiting. */
uint64_t frame_idle_time(const struct frame *frame, const struct span *span,
                         const struct measurements *measured)
{
    uint64_t own = span->duration - earlier(frame->children, span->duration);

    if (!frame->label->is_idle || span->is_leaked)
        own = 0;
    else if (span->depth && measurements_have(measured, MEASUREMENT_BLOCKED))
        own = earlier(own, measured->values[MEASUREMENT_BLOCKED] -
                               earlier(frame->idle, measured->values[MEASUREMENT_BLOCKED]));
    return earlier(frame->idle + own, span->duration);
}

bool frame_close(struct process *process, struct frame *frame, struct span *span,
                 struct measurements *measured, bool too_deep)
{
    struct builder *builder = process->builder;
    struct argument of_process[MEASUREMENT_COUNT];
    bool drawn = false;

    if (frame->resident)
        resident_remove(process, frame);
    span->label = frame->label;
    span->location = frame->site ? frame->site->location : text_of(NULL);
    span->owner = frame->owner;
    span->as_owner = frame->as_owner;
    span->frame = frame;
    span->name = frame->label->name;
    span->group = frame->label->group;
    span->text = frame->text ? frame->text->value.string : text_of(NULL);
    span->arguments = frame->arguments.first;
    span->pid = process->pid;
    span->process = &process->names;
    span->self = span->duration - earlier(span->overhead + frame->children, span->duration);
    span->biggest_child = frame->biggest_child;
    span->entered = frame->entered;
    span->read_at_begin = frame->readings;
    if (span->read_at_end)
        measurements_subtract(span, measured, of_process);
    span->measured = measurements_known(measured) ? measured : NULL;
    span->idle = frame_idle_time(frame, span, measured);
    span->serial = frame->serial;
    if (builder->has_keys)
        selection_describe(builder, span);
    if (frame->is_unselected && frame->is_in_doubt)
        selection_close(process, frame, span);
    span->is_unselected = frame->is_unselected && !frame->is_paused && frame->label->is_kept;

    SINKS_CALL(&builder->measuring, measure, span, frame_counts(frame));
    if (!frame_counts(frame) || filter_thins(builder->filter, span)) {
        builder->totals->filtered += frame->arguments.events;
    } else if (too_deep) {
        count_capped(builder->totals, CAP_DEPTH, frame->arguments.events);
    } else {
        SINKS_CALL(&builder->drawing, span, span);
        drawn = true;
    }
    if (frame->flows)
        flows_settle(builder, frame, drawn);
    frame_discard(process, frame);
    return drawn;
}
