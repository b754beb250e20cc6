/* The findings of `explain` for scripts: an array with an object for each span name. */
#include "lib/explain/explain.h"
#include "lib/formats/common/json.h"
#include "lib/formats/common/timeline.h"
#include "lib/formats/common/writer.h"
#include "lib/formats/text/culprits.h"

#include <inttypes.h>

const char *const time_state_keys[TIME_STATES] = {[TIME_CPU] = "cpu",
                                                  [TIME_RUNNABLE] = "runnable",
                                                  [TIME_BLOCKED] = "blocked",
                                                  [TIME_OVERHEAD] = "overhead",
                                                  [TIME_UNKNOWN] = "unknown",
                                                  [TIME_QUEUED] = "queued",
                                                  [TIME_THROTTLED] = "throttled",
                                                  [TIME_IDLE] = "idle"};

static void write_name(struct output *output, const char *prefix, const struct name *name)
{
    if (name)
        json_string(output, prefix, name->text);
}

static void write_names(struct output *output, const struct name_path *path)
{
    if (path->parent)
        write_names(output, path->parent);
    json_string(output, path->parent ? ", " : "", path->name->text);
}

static void write_path(struct output *output, const struct name_path *path)
{
    if (!path)
        return;
    output_string(output, ", \"path\": [");
    write_names(output, path);
    output_string(output, "]");
}

static void write_population(struct output *output, const char *key, struct population population)
{
    output_printf(output, "\"%s\": {\"count\": %" PRIu64 ", \"mean_ns\": %" PRIu64 "}", key,
                  population.count, population.mean);
}

static enum time_state state_of(const struct blame *blame)
{
    return blame->kind == BLAME_CODE         ? TIME_CPU
           : blame->kind == BLAME_WAIT       ? TIME_BLOCKED
           : blame->stall == STALL_THROTTLED ? TIME_THROTTLED
                                             : TIME_RUNNABLE;
}

static void write_other_thread(struct output *output, const struct culprit *culprit)
{
    const struct blame *blame = &culprit->blame;
    bool is_waker = blame->kind == BLAME_WAIT && !blame->is_lock;

    write_name(output, is_waker ? ", \"woken_by\": " : ", \"by\": ", blame->by);
    write_name(output, ", \"by_process\": ", blame->by_process);
    if (blame->pid)
        output_printf(output, ", \"by_pid\": %" PRIu32 ", \"by_tid\": %" PRIu32, blame->pid,
                      blame->tid);
    if (blame->is_last_reader)
        output_string(output, ", \"by_last_reader\": true");
    if (culprit->other_threads)
        output_field(output, ", \"by_others\": ", culprit->other_threads);
    write_name(output, ", \"in\": ", blame->in);
    write_name(output, ", \"statement\": ", blame->statement);
    write_name(output, ", \"last_statement\": ", blame->earlier_statement);
    write_name(output, ", \"release_stack\": ", blame->release);
}

/* Takes NULL too. */
static void write_culprit(struct output *output, const struct culprit *culprit)
{
    if (!culprit)
        return;
    write_name(output, ", \"on\": ", culprit->blame.on);
    if (culprit->blame.on && culprit->other_objects)
        output_field(output, ", \"on_others\": ", culprit->other_objects);
    write_name(output, ", \"call\": ", culprit->blame.call);
    write_name(output, ", \"function\": ", culprit->blame.function);
    if (culprit->blame.by)
        write_other_thread(output, culprit);
    for (size_t i = 0; i < MAX_HOT_FUNCTIONS && culprit->hot[i].name; i++) {
        write_name(output, i ? ", {\"function\": " : ", \"functions\": [{\"function\": ",
                   culprit->hot[i].name);
        output_printf(output, ", \"share\": %.3g}", culprit->hot[i].share);
    }
    output_string(output, culprit->hot->name ? "]" : "");
    write_name(output, ", \"under\": ", culprit->hot_caller);
    if (!culprit->holder)
        return;
    output_printf(output, ", \"meanwhile\": {\"state\": \"%s\"",
                  time_state_keys[state_of(&culprit->holder->blame)]);
    write_culprit(output, culprit->holder);
    output_string(output, "}");
}

/* That of the state that has one and took longest. */
static void write_main_culprit(struct output *output, const struct step *step)
{
    enum time_state longest = TIME_IDLE;

    for (enum time_state state = 0; state < TIME_IDLE; state++) {
        if (step->culprits[state] &&
            (!step->culprits[longest] || step->times[state] > step->times[longest]))
            longest = state;
    }
    write_culprit(output, step->culprits[longest]);
    if (step->culprits[longest])
        output_field(output, ", \"culprit_ns\": ", step->times[longest] - step->unblamed[longest]);
}

static void write_cause(struct output *output, const struct tail_cause *cause)
{
    output_printf(output, "{\"ns\": %" PRId64, cause->ns);
    write_path(output, cause->path);
    output_printf(output, ", \"state\": \"%s\"", time_state_keys[cause->state]);
    write_name(output, ", \"from\": ", cause->from);
    write_name(output, ", \"to\": ", cause->to);
    write_culprit(output, cause->culprit);
    output_field(output, ", \"leads\": ", cause->leads);
    output_string(output, "}");
}

static void write_mark(struct output *output, const struct mark *mark)
{
    static const char *const keys[] = {
        [MARK_THREAD] = "thread", [MARK_PROCESS] = "process", [MARK_TIME] = "time"};

    json_string(output, "{\"key\": ", mark->key ? mark->key->text : text_of(keys[mark->kind]));
    if (mark->kind == MARK_TIME)
        output_printf(
            output, ", \"condition\": \"%s..%s\", \"from_ns\": %" PRIu64 ", \"to_ns\": %" PRIu64,
            format_time(mark->from).text, format_time(mark->until).text, mark->from, mark->until);
    else
        json_string(output, ", \"condition\": ",
                    text_of(string_format("%c%s", mark->relation, mark->value).text));
    write_name(output, ", \"span\": ", mark->span);
    output_printf(output, ", \"tail_share\": %.4g, \"rest_share\": %.4g}", mark->tail_share,
                  mark->rest_share);
}

struct json_members {
    struct output *output;
    size_t count;
};

static void write_member(void *context, const struct argument *argument)
{
    struct json_members *members = context;

    json_string(members->output, members->count++ ? ", " : "", argument->key);
    output_string(members->output, ": ");
    json_value(members->output, argument);
}

static void write_origin(struct output *output, const struct named_thread *thread,
                         const struct argument *arguments)
{
    if (thread)
        output_printf(output, ", \"pid\": %" PRIu32 ", \"tid\": %" PRIu32, thread->pid,
                      thread->tid);
    output_string(output, ", \"args\": {");
    timeline_point_arguments(&(struct point){.arguments = arguments}, NULL, write_member,
                             &(struct json_members){output, 0});
    output_string(output, "}");
}

static void write_step(struct output *output, const struct step *step)
{
    output_printf(output,
                  "{\"offset_ns\": %" PRIu64 ", \"duration_ns\": %" PRIu64 ", \"depth\": %" PRIu32
                  ", \"spans\": %" PRIu64,
                  step->start, step->duration, step->depth, step->spans);
    write_path(output, step->path);
    write_origin(output, step->thread, step->arguments);
    write_name(output, ", \"from\": ", step->from);
    write_name(output, ", \"to\": ", step->to);
    write_main_culprit(output, step);
    for (enum time_state state = 0; state < TIME_STATES; state++) {
        if (step->times[state])
            output_printf(output, ", \"%s_ns\": %" PRIu64, time_state_keys[state],
                          step->times[state]);
    }
    output_end_record(output, "}");
}

static void write_instance(struct output *output, const struct instance *instance)
{
    output_printf(output, "{\"start_ns\": %" PRIu64 ", \"duration_ns\": %" PRIu64, instance->start,
                  instance->duration);
    write_origin(output, instance->thread, instance->arguments);
    output_string(output, instance->is_open ? ", \"incomplete\": \"no end\", \"steps\": ["
                                            : ", \"steps\": [");
    for (size_t i = 0; i < instance->step_count; i++) {
        output_string(output, i ? ",\n    " : "\n    ");
        write_step(output, &instance->steps[i]);
    }
    output_string(output, "]}");
}

static void write_values(struct output *output, const struct split *split, struct text values)
{
    struct json_members members = {output, 0};

    output_string(output, ", \"by\": {");
    for (size_t i = 0; i < split->count; i++) {
        struct argument value = string_argument(split->keys[i].name, split_value(values, i));

        if (value.value.string.data)
            write_member(&members, &value);
    }
    output_string(output, "}");
}

static void write_explanation(struct output *output, const struct findings *findings,
                              const struct explanation *explanation)
{
    static const char *const verdicts[] = {[FOUND_CAUSES] = "causes",
                                           [FOUND_NOISE] = "noise",
                                           [FOUND_TOO_FEW] = "too few",
                                           [FOUND_INSTANCES] = "instances"};

    json_string(output, "{\"span\": ", explanation->name->text);
    json_string(output, ", \"group\": ", explanation->name->group);
    if (findings->filter->by.count)
        write_values(output, &findings->filter->by, explanation->values);
    output_printf(output, ", \"count\": %" PRIu64 ", \"finding\": \"%s\",\n  ", explanation->count,
                  verdicts[explanation->finding]);
    write_population(output, "tail", explanation->tail);
    output_string(output, ", ");
    write_population(output, "typical", explanation->typical);
    output_string(output, ",\n  \"causes\": [");
    for (size_t i = 0; i < explanation->cause_count; i++) {
        output_string(output, i ? ",\n   " : "\n   ");
        write_cause(output, &explanation->causes[i]);
    }
    output_string(output, "],\n  ");
    if (explanation->also_slow.count) {
        write_population(output, "also_slow", explanation->also_slow);
        output_string(output, ", \"also_slow_cause\": ");
        write_cause(output, &explanation->other_cause);
        output_string(output, ",\n  ");
    }
    if (findings->stalls.count) {
        json_stalls(output, "", &findings->stalls);
        output_string(output, ",\n  ");
    }
    if (findings->deadlocks.count) {
        json_deadlocks(output, "", &findings->deadlocks, findings->totals.start);
        output_string(output, ",\n  ");
    }
    output_string(output, "\"arguments\": [");
    for (size_t i = 0; i < explanation->mark_count; i++) {
        output_string(output, i ? ",\n   " : "\n   ");
        write_mark(output, &explanation->marks[i]);
    }
    output_string(output, "],\n  \"instances\": [");
    for (size_t i = 0; i < explanation->instance_count; i++) {
        output_string(output, i ? ",\n   " : "\n   ");
        write_instance(output, &explanation->instances[i]);
    }
    output_end_record(output, "]}");
}

static void write_findings(struct output *output, const struct findings *findings)
{
    output_string(output, "[");
    for (size_t i = 0; i < findings->count; i++) {
        output_string(output, i ? ",\n " : "");
        write_explanation(output, findings, &findings->list[i]);
    }
    output_string(output, "]\n");
}

const struct format json_format = {
    .name = "json",
    .description = "the explanation, for scripts",
    .explain = write_findings,
};
