#include "lib/formats/text/explanation.h"

#include "lib/formats/common/plain.h"
#include "lib/formats/text/culprits.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_CAUSES 8
#define MAX_PATH_NAMES 3
#define MAX_SHOWN_NAME 60
#define MAX_SHOWN_VALUE 200
#define NOTED_SHARE 0.1 /* a row with less of the time gets no notes */
#define NOTED_STALLS (10 * MILLISECOND)
#define SMALL_TRACE 100 /* instances, below which the tail is a single one */

static const char *const state_words[TIME_STATES] = {[TIME_CPU] = "on a CPU",
                                                     [TIME_RUNNABLE] = "waiting for a CPU",
                                                     [TIME_BLOCKED] = "blocked",
                                                     [TIME_OVERHEAD] = "the cost of tracing",
                                                     [TIME_UNKNOWN] = "",
                                                     [TIME_QUEUED] = "queued",
                                                     [TIME_THROTTLED] = "throttled",
                                                     [TIME_IDLE] = "idle"};

const char *describe_state(enum time_state state)
{
    return state_words[state];
}

static struct string shown(struct text text)
{
    return printable(text_cut(plain_name(text), MAX_SHOWN_NAME, (char[MAX_SHOWN_NAME]){0}));
}

static struct string title_of(const struct findings *findings,
                              const struct explanation *explanation)
{
    char values[MAX_SPLIT_TITLE];
    struct text split = split_title(&findings->filter->by, explanation->values, true, values);

    return string_format("%.1000s",
                         title_make(explanation->name->text, explanation->name->group, false,
                                    text_cut(split, MAX_SHOWN_VALUE, (char[MAX_SHOWN_VALUE]){0}))
                             .text);
}

/* Such as "thumbnail > load", without the explained span. */
static struct string describe_path(const struct name_path *path)
{
    struct string text = {""};

    for (int count = 0; path->parent; path = path->parent, count++) {
        if (count == MAX_PATH_NAMES)
            return string_format("... > %.4000s", text.text);
        text = string_format("%.400s%s%.2000s", shown(path->name->text).text, count ? " > " : "",
                             text.text);
    }
    return text;
}

static struct string describe_queue(const struct name *from, const struct name *to)
{
    if (from && to)
        return string_format("queued, from %.400s to %.400s", shown(from->text).text,
                             shown(to->text).text);
    if (from || to)
        return string_format("queued, %s %.400s", from ? "after" : "before",
                             shown((from ?: to)->text).text);
    return string_format("queued, with no thread known to work for it");
}

static struct explained_row row_of_cause(const struct findings *findings,
                                         const struct tail_cause *cause)
{
    struct explained_row row = {.time = format_time((uint64_t)llabs(cause->ns)),
                                .place = describe_path(cause->path),
                                .state = string_format("%s", state_words[cause->state])};

    if (cause->ns < 0) {
        memmove(row.time.text + 1, row.time.text, sizeof row.time.text - 1);
        row.time.text[0] = '-';
    }
    if (!cause->path->parent && cause->state != TIME_QUEUED && cause->state != TIME_OVERHEAD &&
        cause->state != TIME_THROTTLED)
        row.place = string_format("%.400s%s", shown(cause->path->name->text).text,
                                  cause->is_spread_down ? "" : " itself");
    if (cause->is_spread_down && cause->state != TIME_QUEUED)
        string_append(row.place.text, " > ...");
    if (cause->state == TIME_QUEUED)
        row.state = describe_queue(cause->from, cause->to);
    if (cause->state == TIME_UNKNOWN && totals_have_sched(&findings->totals))
        row.state = string_format("in an unknown state");
    if (cause->culprit)
        row.state = describe_culprit(cause->culprit);
    if (cause->typical_spans >= 0.5 && cause->tail_spans >= 1.5 * cause->typical_spans + 1)
        string_append(row.state.text, "%s%.0f times, against %.0f", *row.state.text ? ", " : "",
                      cause->tail_spans, cause->typical_spans);
    return row;
}

struct string explanation_first_cause(const struct findings *findings)
{
    if (!findings->count || !findings->list->cause_count || findings->list->causes->ns <= 0)
        return (struct string){""};

    struct explained_row row = row_of_cause(findings, findings->list->causes);
    return string_format("%s%s%.1000s%s%.2000s", row.time.text, *row.place.text ? " in " : "",
                         row.place.text, *row.state.text ? ", " : "", row.state.text);
}

static void emit_causes(const struct findings *findings, const struct explanation *explanation,
                        const struct explanation_writer *writer)
{
    int64_t whole = (int64_t)(explanation->tail.mean - explanation->typical.mean), rest = 0;
    int64_t least = (int64_t)later((uint64_t)llabs(whole), explanation->tail.mean / 10) / 50;
    size_t told = 0, leading = 0;

    for (size_t i = 0; i < explanation->cause_count; i++)
        leading += explanation->causes[i].leads && explanation->causes[i].ns >= least;
    for (size_t i = 0; i < explanation->cause_count; i++) {
        const struct tail_cause *cause = &explanation->causes[i];

        if (llabs(cause->ns) < least || (cause->ns > 0 && told++ >= MAX_CAUSES)) {
            rest += cause->ns;
            continue;
        }

        struct explained_row row = row_of_cause(findings, cause);
        row.cause = cause;
        row.share = (double)cause->ns / fmax((double)whole, (double)explanation->causes[0].ns);
        if (leading > 1 && cause->leads)
            string_append(row.state.text, "%s(the main cause in %s%s of %s)",
                          *row.state.text ? " " : "", explanation->tail.is_sampled ? "about " : "",
                          format_count(cause->leads).text,
                          format_count(explanation->tail.count).text);
        writer->row(writer->context, &row);
        if (row.share >= NOTED_SHARE)
            culprit_write_notes(cause->culprit, false, writer);
    }
    if (llabs(rest) >= least && rest) {
        struct explained_row row =
            row_of_cause(findings, &(struct tail_cause){explanation->causes->path, .ns = rest});

        row.place = string_format("(all else)");
        row.state = (struct string){""};
        writer->row(writer->context, &row);
    }
}

static struct figure format_share(double share)
{
    struct figure figure;

    snprintf(figure.text, sizeof figure.text,
             share > 0 && share < 0.0005   ? "under 0.1%%"
             : share > 0 && share < 0.0095 ? "%.1f%%"
                                           : "%.0f%%",
             share < 1 ? fmin(100 * share, 99) : 100);
    return figure;
}

static struct string describe_mark(const struct explanation *explanation, const struct mark *mark)
{
    const char *quote = mark->is_string ? "\"" : "";
    bool is_one = explanation->tail.count == 1;
    struct string value =
        printable(text_cut(text_of(mark->value), MAX_SHOWN_VALUE, (char[MAX_SHOWN_VALUE]){0}));
    struct string text =
        is_one ? string_format("It")
               : string_format("%s of the slow ones", format_share(mark->tail_share).text);

    if (mark->kind == MARK_TIME)
        string_append(text.text, " began between %s and %s", format_time(mark->from).text,
                      format_time(mark->until).text);
    else if (mark->kind != MARK_ARGUMENT)
        string_append(text.text, " ran %s %s",
                      mark->kind == MARK_THREAD ? "on thread" : "in process", value.text);
    else
        string_append(text.text, " %s %s %c %s%s%s", is_one ? "has" : "have",
                      shown(mark->key->text).text, mark->relation, quote, value.text, quote);
    if (mark->kind == MARK_ARGUMENT && mark->span != explanation->name)
        string_append(text.text, " in %s", shown(mark->span->text).text);
    string_append(text.text, ", against %s of the rest.", format_share(mark->rest_share).text);
    return text;
}

static struct string describe_tail(const struct findings *findings,
                                   const struct explanation *explanation)
{
    uint64_t count = explanation->tail.count;
    struct figure mean = format_time(explanation->tail.mean);

    if (explanation->finding == FOUND_INSTANCES)
        return count == 1 ? string_format("this one takes %s", mean.text)
                          : string_format("these %s take %s on average", format_count(count).text,
                                          mean.text);
    if (count == 1)
        return string_format("the slowest of %s takes %s", format_count(explanation->count).text,
                             mean.text);
    return string_format("the slowest %g%% take %s", (MILLIONTHS - findings->percentile) / 1e4,
                         mean.text);
}

/* Then its differences from typical ones would only distract from its steps. */
static bool is_ordinary(const struct explanation *explanation)
{
    return explanation->finding == FOUND_INSTANCES && explanation->typical.count &&
           explanation->tail.mean <= explanation->typical.mean + explanation->typical.mean / 10;
}

static struct string headline(const struct findings *findings,
                              const struct explanation *explanation)
{
    struct string text = string_format("%.1000s: ", title_of(findings, explanation).text);
    uint64_t tail = explanation->tail.mean, typical = explanation->typical.mean;

    if (explanation->finding == FOUND_TOO_FEW) {
        string_append(
            text.text,
            "%s span%s too few to tell slow ones from typical ones. Record %d or more, or see "
            "where the time of one went with --slowest 1.",
            format_count(explanation->count).text, explanation->count == 1 ? " is" : "s are",
            SMALL_TRACE);
        return text;
    }
    string_append(text.text, "%s", describe_tail(findings, explanation).text);
    if (!explanation->typical.count) {
        string_append(text.text, ", with too few others to compare. Of that:");
        return text;
    }
    string_append(text.text, ", typical ones %s.", format_time(typical).text);
    if (is_ordinary(explanation))
        string_append(text.text, " That is not slow.");
    else if (explanation->finding != FOUND_NOISE)
        string_append(text.text, " Of the %s %s:",
                      format_time(later(tail, typical) - earlier(tail, typical)).text,
                      tail >= typical ? "more" : "less");
    else if (explanation->name->is_idle)
        string_append(text.text, " The rest of its time is waiting for work, which is never slow.");
    else if (explanation->count < SMALL_TRACE)
        string_append(text.text,
                      " That may be only noise: the tail is too small to tell. Record %d or more.",
                      SMALL_TRACE);
    else
        string_append(text.text,
                      " That is only noise: no part of it stands out from its usual spread.");
    return text;
}

static struct string describe_times(const struct step *step)
{
    struct string text = {""};

    for (enum time_state state = 0; state < TIME_STATES; state++) {
        uint64_t rest = step->unblamed[state] > step->duration / 20 ? step->unblamed[state] : 0;
        uint64_t time = step->times[state] - rest;
        const struct culprit *culprit = step->culprits[state];
        bool is_whole = !rest && time >= step->duration - step->duration / 10;

        if (time <= step->duration / 10 || (!*state_words[state] && !culprit))
            continue;
        if (culprit) {
            string_append(text.text, "%s%s%s%s", *text.text ? "; " : "",
                          is_whole ? "" : format_time(time).text, is_whole ? "" : " ",
                          describe_culprit(culprit).text);
            if (rest)
                string_append(text.text, "; %s %s for other reasons", format_time(rest).text,
                              state_words[state]);
            continue;
        }
        string_append(text.text, "%s%s", *text.text ? ", " : "",
                      state == TIME_QUEUED && !step->spans
                          ? describe_queue(step->from, step->to).text
                          : state_words[state]);
        if (!is_whole)
            string_append(text.text, " %s", format_time(time).text);
    }
    return text;
}

static struct string describe_thread(const struct named_thread *thread)
{
    return string_format("%.300s%spid %" PRIu32 ", tid %" PRIu32,
                         printable(task_name_text(&thread->name)).text,
                         thread->name.size ? ", " : "", thread->pid, thread->tid);
}

static struct string describe_step(const struct step *step)
{
    struct string place = {""};

    if (!step->path)
        return string_format("%s shorter spans", format_count(step->spans).text);
    if (step->depth)
        place = shown(step->path->name->text);
    else if (step->path->parent)
        place = describe_path(step->path);
    else if (step->thread || step->spans)
        place = string_format("%.400s%s", shown(step->path->name->text).text,
                              step->spans ? "" : " itself");
    if (step->spans > 1)
        string_append(place.text, ", %s times", format_count(step->spans).text);
    if (step->arguments)
        string_append(place.text, ": %s", plain_arguments(text_of(NULL), step->arguments, 0).text);
    return place;
}

struct string describe_instance(const struct explanation *explanation,
                                const struct instance *instance)
{
    struct string arguments = plain_arguments(text_of(NULL), instance->arguments, 0);
    struct string text = string_format("%.400s%s%.2000s %s %s", shown(explanation->name->text).text,
                                       *arguments.text ? " " : "", arguments.text,
                                       instance->is_open ? "was still open after" : "took",
                                       format_time(instance->duration).text);

    if (instance->idle)
        string_append(text.text, " (%s of it idle)", format_time(instance->idle).text);
    string_append(text.text, ", from %s in %s:", format_time(instance->start).text,
                  describe_thread(instance->thread).text);
    return text;
}

void explanation_emit_steps(const struct instance *instance,
                            const struct explanation_writer *writer)
{
    const struct named_thread *thread = instance->thread;

    for (const struct step *step = instance->steps; step < instance->steps + instance->step_count;
         step++) {
        struct explained_row row = {format_time(step->start),
                                    format_time(step->duration),
                                    describe_step(step),
                                    describe_times(step),
                                    step->depth,
                                    (double)step->duration / (double)later(instance->duration, 1),
                                    .is_step = true,
                                    .step = step};

        if (step->thread && step->thread != thread)
            string_append(row.state.text, "%s[%s]", *row.state.text ? " " : "",
                          describe_thread(step->thread).text);
        thread = step->thread ?: thread;
        writer->row(writer->context, &row);
        if ((double)step->times[TIME_BLOCKED] >= NOTED_SHARE * (double)instance->duration)
            culprit_write_notes(step->culprits[TIME_BLOCKED], true, writer);
    }
}

static void emit_others(const struct findings *findings, const struct explanation *explanation,
                        const struct explanation_writer *writer)
{
    uint64_t slow = explanation->also_slow.count, open = explanation->open_count;

    if (explanation->widest.path && explanation->tail.mean > 2 * explanation->typical.mean &&
        !explanation->name->is_idle) {
        struct explained_row row = row_of_cause(findings, &explanation->widest);

        writer->sentence(writer->context,
                         string_format("What varies most, by %s, is %.1500s%s%.1500s.",
                                       row.time.text, row.place.text,
                                       *row.place.text && *row.state.text ? ", " : "",
                                       row.state.text)
                             .text);
    }
    if (slow) {
        struct explained_row row = row_of_cause(findings, &explanation->other_cause);

        writer->sentence(
            writer->context,
            string_format(
                "Outside the tail, %s more take%s %s for another cause: %.1500s%s%.1500s.",
                format_count(slow).text, slow == 1 ? "s" : "",
                format_time(explanation->also_slow.mean).text, row.place.text,
                *row.place.text && *row.state.text ? ", " : "", row.state.text)
                .text);
    }
    if (open && explanation->longest_open > explanation->tail.mean)
        writer->sentence(writer->context,
                         string_format("This leaves out %s that had not ended; see the longest "
                                       "with --where 'duration>%" PRIu64 "us'.",
                                       format_count(open).text,
                                       (explanation->longest_open - 1) / MICROSECOND)
                             .text);
}

/* What a better recording would say about the largest cause. */
static const char *advice(const struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        const struct tail_cause *cause = findings->list[i].causes;

        if (!findings->list[i].cause_count || is_ordinary(&findings->list[i]))
            continue;
        if (cause->state == TIME_UNKNOWN && !totals_have_sched(&findings->totals))
            return "Record with --why to see whether it ran, waited for a CPU or was blocked, and "
                   "why.";
        if (cause->state == TIME_BLOCKED && !cause->culprit && !findings->totals.waits)
            return "Record a .tbpf capture with --why to see on what it blocked, and who held "
                   "that.";
        if (cause->state == TIME_CPU && !findings->totals.has_stacks)
            return "Record a .tbpf capture with --why to see which functions ran.";
        if (cause->state == TIME_OVERHEAD)
            return "The largest cause is tracing itself. Record with --fast, or with fewer "
                   "markers.";
    }
    return NULL;
}

/* They delay whatever work is waiting, yet make no span slow. */
static void write_stalls_outside(const struct findings *findings,
                                 const struct explanation_writer *writer)
{
    uint64_t least = later(NOTED_STALLS, (findings->totals.end - findings->totals.start) / 100);

    for (size_t i = 0, count = 0; i < findings->stalls.count; i++) {
        const struct stall_site *site = &findings->stalls.list[i];

        if (site->total - site->by_place[STALLED_IN_SPAN] < least)
            continue;
        if (!count++)
            writer->heading(writer->context, "Stalls that also struck where no span shows them:");
        writer->row(writer->context, &(struct explained_row){.time = format_time(site->total),
                                                             .state = describe_stall_site(site)});
    }
}

static void write_deadlock_line(void *context, const char *line)
{
    const struct explanation_writer *writer = context;

    (*line == ' ' ? writer->sentence : writer->heading)(writer->context, line);
}

void explanation_emit_tail(const struct findings *findings, const struct explanation *explanation,
                           const struct explanation_writer *writer)
{
    writer->heading(writer->context, headline(findings, explanation).text);
    if (!is_ordinary(explanation))
        emit_causes(findings, explanation, writer);
    for (size_t i = 0; i < explanation->mark_count && !is_ordinary(explanation); i++)
        writer->sentence(writer->context, describe_mark(explanation, &explanation->marks[i]).text);
    emit_others(findings, explanation, writer);
}

void explanation_emit_rest(const struct findings *findings, const struct explanation_writer *writer)
{
    if (advice(findings))
        writer->sentence(writer->context, advice(findings));
    write_stalls_outside(findings, writer);
}

void explanation_emit(const struct findings *findings, const struct explanation_writer *writer)
{
    for (const struct explanation *explanation = findings->list;
         explanation < findings->list + findings->count; explanation++) {
        explanation_emit_tail(findings, explanation, writer);
        for (size_t i = 0; i < explanation->instance_count; i++) {
            writer->heading(writer->context,
                            describe_instance(explanation, &explanation->instances[i]).text);
            explanation_emit_steps(&explanation->instances[i], writer);
        }
    }
    explanation_emit_rest(findings, writer);
    describe_deadlocks(&findings->deadlocks, findings->totals.start, 0,
                       findings->filter->view.has_whole_stacks,
                       (struct line_visitor){write_deadlock_line, (void *)writer});
}
