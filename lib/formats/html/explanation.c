/* The findings of `explain` as a page's data, in the words of the text format. */
#include "lib/formats/text/explanation.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/html/page.h"
#include "lib/formats/text/culprits.h"

#include <math.h>

#define LEAST_FRAME_SHARE 0.0005 /* of the side's whole time */

/* A JSON array that is being written. */
struct line_list {
    struct output *output;
    size_t count;
};

static struct output *next_line(struct line_list *list)
{
    output_end_record(list->output, list->count++ ? "," : "");
    return list->output;
}

static void write_heading(void *list, const char *text)
{
    page_string(next_line(list), "{\"heading\":", text);
    output_string(((struct line_list *)list)->output, "}");
}

static void write_sentence(void *list, const char *text)
{
    page_string(next_line(list), "{\"sentence\":", text);
    output_string(((struct line_list *)list)->output, "}");
}

/* Of its own time. */
static enum time_state main_state(const struct step *step)
{
    enum time_state most = TIME_UNKNOWN;

    for (enum time_state state = 0; state < TIME_STATES; state++)
        most = step->times[state] > step->times[most] ? state : most;
    return 2 * step->times[most] > step->duration ? most : TIME_UNKNOWN;
}

static void write_row(void *list, const struct explained_row *row)
{
    struct output *output = next_line(list);

    page_string(output, row->is_note ? "{\"note\":" : "{\"why\":", row->state.text);
    if (!row->is_note)
        page_string(output, ",\"place\":", row->place.text);
    if (row->step) {
        page_number(output, "start", row->step->start);
        page_number(output, "duration", row->step->duration);
        page_number(output, "depth", row->depth);
    } else if (!row->is_note) {
        page_string(output, ",\"time\":", row->time.text);
        page_number(output, "permille", (uint64_t)(1000 * fmax(0, fmin(row->share, 1))));
    }
    if (row->step || row->cause)
        page_string(output, ",\"state\":",
                    time_state_keys[row->step ? main_state(row->step) : row->cause->state]);
    output_string(output, "}");
}

static struct explanation_writer writer_of(struct line_list *list)
{
    return (struct explanation_writer){write_heading, write_sentence, write_row, list};
}

void page_timeline(struct output *output, const struct instance *instance)
{
    struct line_list list = {.output = output};
    struct explanation_writer writer = writer_of(&list);

    output_string(output, ",\"steps\":[");
    explanation_emit_steps(instance, &writer);
    output_string(output, "],\"strip\":\"");
    for (size_t slice = 0, length = 1; slice < STRIP_SLICES; slice++, length++) {
        if (slice + 1 < STRIP_SLICES && instance->strip[slice + 1] == instance->strip[slice])
            continue;
        output_printf(output, "%zu%c", length, *time_state_keys[instance->strip[slice]]);
        length = 0;
    }
    output_string(output, "\"");
}

static struct string name_of_frame(const struct flame_frame *frame)
{
    static const char *const prefixes[] = {[FRAME_SPAN] = "",
                                           [FRAME_FUNCTION] = "",
                                           [FRAME_HOLDER] = "held by ",
                                           [FRAME_WAKER] = "woken by ",
                                           [FRAME_RIVAL] = "behind "};

    if (frame->kind == FRAME_STATE)
        return string_format("%s", describe_state(frame->state));
    if (frame->kind == FRAME_OBJECT) {
        struct string words = describe_blocker(frame->name->text, text_of(NULL));

        return string_format("%s", words.text + strspn(words.text, " "));
    }
    return string_format("%s%.2000s", prefixes[frame->kind],
                         printable(plain_name(frame->name->text)).text);
}

static bool is_wide_enough(const struct flame_frame *frame, const struct flame_frame *root)
{
    return frame->times[FLAME_TAIL] > LEAST_FRAME_SHARE * root->times[FLAME_TAIL] ||
           frame->times[FLAME_TYPICAL] > LEAST_FRAME_SHARE * root->times[FLAME_TYPICAL];
}

/* NOINLINE keeps its strings off the stack of a deep recursion. */
NOINLINE static void begin_frame(struct line_list *list, const struct flame_frame *frame,
                                 const struct flame_frame *root)
{
    double tail = frame->times[FLAME_TAIL], typical = frame->times[FLAME_TYPICAL];

    TABLE_EACH (&frame->children, const struct flame_frame, child) {
        tail -= is_wide_enough(child, root) ? child->times[FLAME_TAIL] : 0;
        typical -= is_wide_enough(child, root) ? child->times[FLAME_TYPICAL] : 0;
    }
    page_string(next_line(list), "[", name_of_frame(frame).text);
    output_printf(list->output, ",[%.0f,%.0f],", fmax(tail, 0), fmax(typical, 0));
}

/* As in page_frames(), with a self time for each side. */
static void write_flames(struct output *output, const struct flame_frame *outer,
                         const struct flame_frame *root)
{
    struct line_list list = {.output = output};

    output_string(output, "[");
    TABLE_EACH (&outer->children, const struct flame_frame, frame) {
        if (!is_wide_enough(frame, root))
            continue;
        begin_frame(&list, frame, root);
        write_flames(output, frame, root);
        if (frame->kind != FRAME_SPAN)
            page_string(output, ",",
                        frame->kind == FRAME_FUNCTION ? "function" : time_state_keys[frame->state]);
        output_string(output, "]");
    }
    output_string(output, "]");
}

static void write_explanation(struct output *output, const struct findings *findings,
                              const struct explanation *explanation)
{
    struct line_list lines = {.output = output}, instances = lines;
    struct explanation_writer writer = writer_of(&lines);

    output_string(output, "{\"lines\":[");
    explanation_emit_tail(findings, explanation, &writer);
    output_string(output, "],\"instances\":[");
    for (size_t i = 0; i < explanation->instance_count; i++) {
        const struct instance *instance = &explanation->instances[i];

        page_string(next_line(&instances),
                    "{\"heading\":", describe_instance(explanation, instance).text);
        page_number(output, "duration", instance->duration);
        page_timeline(output, instance);
        output_string(output, "}");
    }
    output_string(output, "]");
    if (explanation->flames && explanation->typical.count) {
        output_string(output, ",\"frames\":");
        write_flames(output, explanation->flames, explanation->flames);
    }
    output_string(output, explanation->finding == FOUND_INSTANCES ? ",\"isChosen\":true}" : "}");
}

void page_explanations(struct output *output, const struct findings *findings)
{
    struct line_list list = {.output = output}, rest = list;
    struct explanation_writer writer = writer_of(&rest);

    output_string(output, ",\n\"explanations\":[");
    for (size_t i = 0; i < findings->count; i++)
        write_explanation(next_line(&list), findings, &findings->list[i]);
    output_string(output, "],\"afterword\":[");
    explanation_emit_rest(findings, &writer);
    output_string(output, "]");
}
