/*
 * A trigger opens a dump, which gathers further causes and what follows, and is then cut from the
 * window. Only one is ever cut at a time, since it keeps its part of the window in memory.
 */
#include "lib/flight/recorder.h"

#include "lib/base/units.h"
#include "lib/model/filter.h"
#include "lib/pipeline/pipeline.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#define MAX_TAIL (500 * MILLISECOND)
#define MAX_DELAY SECOND /* for the end of an open span that has triggered, or a stack */
#define SYMBOLS_TIMEOUT (30 * SECOND) /* a busy machine takes seconds to read a large binary */
#define SCAN_EVERY (50 * MILLISECOND)
#define SCAN_TIME (10 * MICROSECOND) /* between scans, for each open span */
#define MAX_REMEMBERED 256
#define FAR_SLOWER                                                                 \
    2 /* times the span of the last dump, which ends a learned trigger's cool-down \
       */

/* An open span that has triggered, so that its end does not do so again. */
struct overdue {
    uint64_t begin;
    const struct trigger *trigger;
    uint32_t pid, tid;
    uint64_t dump; /* its number */
    size_t cause;
};

struct recorder {
    const struct flight_rules *rules;
    uint64_t threshold;        /* the lowest */
    struct learner *learners;  /* one for each trigger, or NULL if none learns */
    uint64_t dumped_busy_time; /* of the span that set off the last dump, or 0 */
    struct window window;
    struct flight_counts counts;
    uint32_t thread; /* of the latest event */

    struct dump *open, *ready;
    bool lacks_stacks; /* the ready dump was cut early, and still collects them */
    bool is_being_written, is_finished;
    uint64_t cut_at; /* the time when the open dump has its tail */
    uint64_t cut_by; /* or sooner, once window.written has passed this */
    uint64_t resolved_until;
    uint64_t quiet_until; /* the cool-down */

    uint64_t settled, scanned_to, next_scan, scanned;
    struct overdue overdue[MAX_REMEMBERED];
    size_t overdue_count; /* ever */
};

struct recorder *recorder_new(const struct flight_rules *rules)
{
    struct recorder *recorder = calloc(1, sizeof *recorder);

    if (!recorder)
        return NULL;
    recorder->rules = rules;
    recorder->window.length = rules->length + 2 * SCAN_EVERY; /* a scan looks back */
    recorder->window.size = rules->memory / 2;
    recorder->threshold = UINT64_MAX;
    for (size_t i = 0; i < rules->trigger_count; i++) {
        if (!rules->triggers[i].percentile) {
            recorder->threshold = MIN(recorder->threshold, rules->triggers[i].threshold);
        } else if (!recorder->learners &&
                   !(recorder->learners = calloc(rules->trigger_count, sizeof(struct learner)))) {
            free(recorder);
            return NULL;
        }
    }
    return recorder;
}

void recorder_free(struct recorder *recorder)
{
    if (!recorder)
        return;
    dump_free(recorder->open);
    dump_free(recorder->ready);
    window_free(&recorder->window);
    for (size_t i = 0; recorder->learners && i < recorder->rules->trigger_count; i++)
        learner_free(&recorder->learners[i]);
    free(recorder->learners);
    free(recorder);
}

void recorder_start(struct recorder *recorder, const struct pipeline *pipeline)
{
    recorder->window.pipeline = pipeline;
    recorder->window.start = pipeline_totals(pipeline)->start;
}

static uint64_t tail_after(const struct recorder *recorder, uint64_t time)
{
    return time + MIN(recorder->rules->length / 4, MAX_TAIL);
}

static void open_dump(struct recorder *recorder, uint64_t time)
{
    struct window *window = &recorder->window;

    recorder->open = calloc(1, sizeof *recorder->open);
    if (!recorder->open)
        return;
    recorder->counts.dumps++;
    recorder->dumped_busy_time = 0;
    recorder->cut_at = tail_after(recorder, time);
    /* In a flood, the tail must not push the cause out of memory. */
    recorder->cut_by = window->written + window->size / 8;
    recorder->quiet_until = time + recorder->rules->cooldown;
    window->keep_from = time > recorder->rules->length ? time - recorder->rules->length : 1;
}

/* Returns the cause to describe, or NULL if there is no dump or no space for it. */
static struct cause *add_cause(struct recorder *recorder, enum cause_kind kind, uint64_t time)
{
    if (!recorder->open && recorder->counts.dumps < recorder->rules->max_dumps &&
        (time >= recorder->quiet_until || kind == CAUSE_SIGNAL || kind == CAUSE_DEATH ||
         kind == CAUSE_DEADLOCK))
        open_dump(recorder, time);
    struct dump *dump = recorder->open;
    recorder->counts.skipped += !dump;
    if (!dump || dump->cause_count == MAX_CAUSES)
        return NULL;
    dump->causes[dump->cause_count] = (struct cause){.kind = kind, .time = time};
    return &dump->causes[dump->cause_count++];
}

static uint64_t latest_time(const struct recorder *recorder)
{
    if (recorder->is_finished)
        return recorder->settled;
    return MAX(recorder->settled, pipeline_totals(recorder->window.pipeline)->end);
}

static void cut(struct recorder *recorder, bool is_early)
{
    struct dump *dump = recorder->open;

    if (!dump || recorder->ready || recorder->is_being_written)
        return;
    window_clip(&recorder->window, recorder->window.keep_from, &dump->clip);
    dump->end = latest_time(recorder);
    for (size_t i = 0; i < dump->cause_count; i++)
        dump->end = MAX(dump->end, dump->causes[i].time);
    recorder->window.keep_from = 0;
    recorder->ready = dump;
    recorder->lacks_stacks = is_early && recorder->rules->has_stacks;
    recorder->open = NULL;
}

/* An open or ended span that is over some threshold. */
struct slow_span_seen {
    struct text name, group;
    uint64_t begin, duration, idle;
    uint32_t pid, tid;
    /* Of the triggers whose thresholds it is over, the one with the highest; or NULL. */
    const struct trigger *trigger;
    uint64_t threshold;
};

static struct learner *learner_of(const struct recorder *recorder, const struct trigger *trigger)
{
    return &recorder->learners[trigger - recorder->rules->triggers];
}

static bool find_trigger(struct recorder *recorder, struct slow_span_seen *span)
{
    for (size_t i = 0; i < recorder->rules->trigger_count; i++) {
        const struct trigger *trigger = &recorder->rules->triggers[i];
        uint64_t threshold = trigger->percentile
                                 ? learner_threshold(learner_of(recorder, trigger), span->name,
                                                     span->group, span->begin + span->duration)
                                 : trigger->threshold;

        if (span->duration - span->idle <= threshold ||
            !trigger_matches(trigger, span->name, span->group))
            continue;
        recorder->counts.matched[i] = true;
        if (!span->trigger || threshold > span->threshold) {
            span->trigger = trigger;
            span->threshold = threshold;
        }
    }
    return span->trigger != NULL;
}

static void note_fired(struct recorder *recorder, const struct slow_span_seen *span)
{
    if (span->trigger->percentile)
        learner_note_fired(learner_of(recorder, span->trigger), span->name, span->group,
                           span->begin, span->duration - span->idle);
}

/* The cause is one of the open dump's. */
static void describe(struct recorder *recorder, struct cause *cause,
                     const struct slow_span_seen *span, const char *verb)
{
    const struct trigger *trigger = span->trigger;
    struct dumped_span *first = &recorder->open->span;

    cause->pid = span->pid;
    cause->tid = span->tid;
    snprintf(cause->text, sizeof cause->text, "trigger %s>%s: %.*s %s %s", trigger->glob,
             trigger->limit, (int)span->name.size, span->name.data, verb,
             format_time(span->duration).text);
    recorder->dumped_busy_time = MAX(recorder->dumped_busy_time, span->duration - span->idle);
    /* A learned trigger may have been set off by an ordinary span, just before the real stall. */
    if (cause != recorder->open->causes && !(trigger->percentile && first->busy_time &&
                                             span->duration - span->idle > first->busy_time))
        return;
    *first = (struct dumped_span){.cause = (size_t)(cause - recorder->open->causes),
                                  .begin = span->begin,
                                  .busy_time = span->duration - span->idle};
    snprintf(first->name, sizeof first->name, "%.*s", (int)span->name.size, span->name.data);
}

static const char *verb_for(const struct span *span)
{
    return span->incomplete ? "had no end after" : "took";
}

/* A threshold that is learned moves, so it does not show whether a scan has seen the span. */
static const struct overdue *find_overdue(const struct recorder *recorder,
                                          const struct slow_span_seen *span)
{
    size_t count = MIN(recorder->overdue_count, MAX_REMEMBERED);
    uint64_t due = span->begin + (span->trigger->percentile ? 0 : span->threshold);

    for (size_t i = 0; due < recorder->scanned_to && i < count; i++) {
        const struct overdue *overdue = &recorder->overdue[i];

        if (overdue->pid == span->pid && overdue->tid == span->tid &&
            overdue->begin == span->begin && overdue->trigger == span->trigger)
            return overdue;
    }
    return NULL;
}

static void end_overdue(struct recorder *recorder, const struct overdue *overdue,
                        const struct slow_span_seen *seen, const struct span *span)
{
    if (!recorder->open || overdue->dump != recorder->counts.dumps)
        return;
    describe(recorder, &recorder->open->causes[overdue->cause], seen, verb_for(span));
    if (overdue->cause == 0)
        recorder->cut_at = tail_after(recorder, span->end);
}

static void check_span(struct recorder *recorder, const struct span *span)
{
    struct slow_span_seen seen = {span->name, span->group, span->begin,     span->duration,
                                  span->idle, span->pid,   .tid = span->tid};

    if (!find_trigger(recorder, &seen))
        return;
    note_fired(recorder, &seen);

    const struct overdue *overdue = find_overdue(recorder, &seen);
    if (overdue) {
        end_overdue(recorder, overdue, &seen, span);
        return;
    }
    if (seen.trigger->percentile && span_busy_time(span) > FAR_SLOWER * recorder->dumped_busy_time)
        recorder->quiet_until = recorder->open ? recorder->quiet_until : 0;

    struct cause *cause = add_cause(recorder, CAUSE_SPAN, span->end);
    if (!cause)
        return;
    if (span->thread) {
        cause->thread = span->thread;
        cause->time = MIN(span->begin + span->idle + seen.threshold, span->end - 1);
    } else if (!span->incomplete) {
        cause->thread = recorder->thread; /* which ended it */
    }
    describe(recorder, cause, &seen, verb_for(span));
}

static void learn(struct recorder *recorder, const struct span *span)
{
    const struct flight_rules *rules = recorder->rules;

    for (size_t i = 0; i < rules->trigger_count; i++) {
        struct learner *learner = &recorder->learners[i];
        uint64_t first =
            rules->triggers[i].percentile ? learner_add(learner, &rules->triggers[i], span) : 0;

        recorder->threshold = MIN(recorder->threshold, learner->lowest ?: UINT64_MAX);
        recorder->counts.has_learned[i] |= first != 0;
        if (first && rules->on_learned)
            rules->on_learned(&rules->triggers[i], span->name, first);
    }
}

static void on_span(void *state, const struct span *span)
{
    struct recorder *recorder = state;

    /* Without a begin, or across a gap, its length is only a guess, and a leaked span has none. */
    if (span_busy_time(span) > recorder->threshold && !span->is_leaked &&
        span->incomplete != NO_BEGIN && span->incomplete != ACROSS_GAP)
        check_span(recorder, span);
    if (recorder->learners && !span->incomplete && span->label && !span->label->is_idle)
        learn(recorder, span);
}

static void check_open_span(void *context, const struct open_span *span)
{
    struct recorder *recorder = context;
    struct slow_span_seen seen = {span->name, span->group, span->begin,     span->age,
                                  span->idle, span->pid,   .tid = span->tid};

    recorder->scanned++;
    if (span->is_idle || span->age - span->idle <= recorder->threshold ||
        !find_trigger(recorder, &seen))
        return;

    uint64_t due = span->begin + span->idle + seen.threshold;
    if (seen.trigger->percentile ? find_overdue(recorder, &seen) != NULL
                                 : due < recorder->scanned_to)
        return;
    note_fired(recorder, &seen);
    due = MAX(due, recorder->scanned_to);

    uint64_t time = recorder->open ? due : MAX(due, recorder->quiet_until);
    bool is_first = !recorder->open;
    struct cause *cause = add_cause(recorder, CAUSE_SPAN, time);
    if (cause) {
        cause->thread = span->thread;
        describe(recorder, cause, &seen, "was still open after");
    }
    if (cause || seen.trigger->percentile)
        recorder->overdue[recorder->overdue_count++ % MAX_REMEMBERED] =
            (struct overdue){span->begin,
                             seen.trigger,
                             span->pid,
                             span->tid,
                             cause ? recorder->counts.dumps : 0,
                             cause ? recorder->open->cause_count - 1 : 0};
    if (cause && is_first)
        recorder->cut_at = time + MIN(recorder->rules->length, MAX_DELAY);
}

/* Looks for open spans that are overdue. Not in a cool-down, so a hang triggers after that. */
static void scan(struct recorder *recorder, uint64_t now)
{
    if (now < recorder->next_scan || recorder->threshold == UINT64_MAX ||
        (!recorder->open && now < recorder->quiet_until))
        return;
    recorder->scanned = 0;
    builder_each_open(pipeline_builder(recorder->window.pipeline), now, check_open_span, recorder);
    recorder->scanned_to = now;
    recorder->next_scan = now + SCAN_EVERY + recorder->scanned * SCAN_TIME;
}

static void note_snapshot(struct recorder *recorder, const struct event *event)
{
    struct cause *cause = add_cause(recorder, CAUSE_SNAPSHOT, event->time);

    if (cause)
        snprintf(cause->text, sizeof cause->text, "TRACEBPF_SNAPSHOT(%.*s)",
                 (int)event->snapshot.size, event->snapshot.size ? event->snapshot.data : "");
}

static void note_exit(struct recorder *recorder, const struct event *event)
{
    const struct flight_rules *rules = recorder->rules;
    int status = (int)event->process_exit.wait_status;

    if (!WIFSIGNALED(status) || (rules->is_stop_signal && rules->is_stop_signal(WTERMSIG(status))))
        return;
    struct cause *cause = add_cause(recorder, CAUSE_DEATH, event->time);
    if (cause)
        snprintf(cause->text, sizeof cause->text, "pid %u %.100s", event->process_exit.pid,
                 wait_status_describe(status).text);
}

static void note_deadlock(struct recorder *recorder, const struct event *event)
{
    const struct deadlock_event *deadlock = &event->deadlock;
    struct cause *cause = deadlock->is_new && deadlock->tid == deadlock->first_tid
                              ? add_cause(recorder, CAUSE_DEADLOCK, event->time)
                              : NULL;

    if (!cause)
        return;
    cause->thread = event->thread;
    cause->pid = deadlock->pid;
    cause->tid = deadlock->tid;
    snprintf(cause->text, sizeof cause->text, "a deadlock");
}

static void on_event(void *state, const struct event *event)
{
    struct recorder *recorder = state;

    if (recorder->open && recorder->window.written > recorder->cut_by)
        cut(recorder, true);
    window_add(&recorder->window, event);
    recorder->thread = event->thread;
    if (event->kind == EVENT_SNAPSHOT)
        note_snapshot(recorder, event);
    else if (event->kind == EVENT_PROCESS_EXIT)
        note_exit(recorder, event);
    else if (event->kind == EVENT_DEADLOCK)
        note_deadlock(recorder, event);
    if (event_is_resolved(event) && recorder->lacks_stacks)
        dump_add_stack(recorder->ready, event);
}

static void on_finish(void *state, const struct report *report)
{
    struct recorder *recorder = state;

    recorder->is_finished = true;
    recorder->settled = report->totals->end;
    for (size_t i = 0; i < recorder->rules->trigger_count; i++) {
        for (size_t row = 0; row < report->row_count && !recorder->counts.matched[i]; row++)
            recorder->counts.matched[i] =
                trigger_matches(&recorder->rules->triggers[i], report->rows[row]->label->name,
                                report->rows[row]->label->group);
    }
}

struct sink recorder_sink(struct recorder *recorder)
{
    static const struct sink_ops ops = {.event = on_event, .span = on_span, .finish = on_finish};

    return (struct sink){&ops, recorder};
}

static bool has_tail(const struct recorder *recorder)
{
    return recorder->open && latest_time(recorder) >= recorder->cut_at;
}

bool recorder_wants_stacks(struct recorder *recorder)
{
    struct dump *dump = recorder->lacks_stacks ? recorder->ready
                        : has_tail(recorder)   ? recorder->open
                                               : NULL;

    if (!dump || !recorder->rules->has_stacks || dump->stacks_asked_at)
        return false;
    dump->stacks_asked_at = latest_time(recorder);
    return true;
}

/* Symbols take a moment to find, so a stack can come well after its wait. */
static bool has_stacks(const struct recorder *recorder, const struct dump *dump, uint64_t since)
{
    uint64_t until = MAX(dump->stacks_asked_at, dump->end);

    return dump->stacks_asked_at &&
           (recorder->resolved_until > until + MAX_DELAY ||
            latest_time(recorder) > until + SYMBOLS_TIMEOUT ||
            !builder_awaits_stack(pipeline_builder(recorder->window.pipeline), since, until));
}

static bool is_due(const struct recorder *recorder)
{
    return has_tail(recorder) && (!recorder->rules->has_stacks ||
                                  has_stacks(recorder, recorder->open, recorder->window.keep_from));
}

void recorder_resolved(struct recorder *recorder, uint64_t time)
{
    recorder->resolved_until = time;
}

void recorder_poll(struct recorder *recorder, uint64_t settled, uint64_t lost)
{
    recorder->settled = settled = MAX(settled, recorder->settled);
    recorder->window.lost = lost;
    if (recorder->is_finished)
        return;
    scan(recorder, settled);
    window_advance(&recorder->window, settled);
    if (recorder->lacks_stacks)
        recorder->lacks_stacks =
            !has_stacks(recorder, recorder->ready, recorder->ready->clip.start);
    /* Further waits and samples may have come while it awaited the stacks of earlier ones. */
    if (is_due(recorder))
        cut(recorder, builder_awaits_stack(pipeline_builder(recorder->window.pipeline),
                                           recorder->open->stacks_asked_at, UINT64_MAX) &&
                          recorder->resolved_until <= recorder->open->stacks_asked_at + MAX_DELAY);
}

void recorder_signal(struct recorder *recorder, uint64_t now)
{
    struct cause *cause = add_cause(recorder, CAUSE_SIGNAL, now);

    if (cause)
        snprintf(cause->text, sizeof cause->text, "trigger SIGUSR1");
    if (recorder->open)
        recorder->cut_at = MAX(recorder->cut_at, now);
}

bool recorder_has_dump(const struct recorder *recorder)
{
    return recorder->open || recorder->ready;
}

struct dump *recorder_take(struct recorder *recorder)
{
    if (recorder->is_finished)
        cut(recorder, false);
    else if (recorder->lacks_stacks)
        return NULL;
    struct dump *dump = recorder->ready;
    recorder->is_being_written |= dump != NULL;
    recorder->ready = NULL;
    recorder->lacks_stacks = false;
    return dump;
}

void recorder_done(struct recorder *recorder, struct dump *dump)
{
    dump_free(dump);
    recorder->is_being_written = false;
}

const struct flight_counts *recorder_counts(const struct recorder *recorder)
{
    return &recorder->counts;
}
