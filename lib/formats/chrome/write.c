/* Chrome trace events: a bare array with one event a line, in the forms that viewers agree on. */
#include "lib/base/version.h"
#include "lib/formats/chrome/templates.h"
#include "lib/formats/common/json.h"
#include "lib/formats/common/timeline.h"
#include "lib/formats/common/writer.h"
#include "lib/model/cgroup.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#define STATE_TRACKS 1024

struct state_track {
    uint32_t pid, tid;
    char name[16];
};

struct chrome {
    struct writer writer;
    uint64_t origin; /* times are relative, because viewers hold them in doubles */
    uint64_t last_id;
    struct span_template templates[1 << TEMPLATE_BITS];
    struct span_template expanded[1 << TEMPLATE_BITS]; /* the writing thread's copy */
    struct state_track state_tracks[STATE_TRACKS];
};

/* The fields that every event has. */
struct head {
    const char *phase;
    struct text name, group;
    uint64_t time;
    uint32_t pid, tid;
};

static void write_microseconds(struct output *output, uint64_t ns)
{
    char *to = output_reserve(output, MAX_DIGITS_SIZE);

    if (to)
        output->used = (size_t)(put_microseconds(to, ns) - output->data);
}

NOINLINE static void write_head(struct output *output, const struct head *head)
{
    output_string(output, ",\n{\"ph\":\"");
    output_write(output, head->phase, 1);
    json_string(output, "\",\"name\":", head->name);
    json_string(output, ",\"cat\":", head->group);
    output_field(output, ",\"pid\":", head->pid);
    output_field(output, ",\"tid\":", head->tid);
    output_string(output, ",\"ts\":");
}

static void write_time(struct chrome *chrome, uint64_t time)
{
    write_microseconds(chrome->writer.output, time > chrome->origin ? time - chrome->origin : 0);
}

static struct output *open_event(struct chrome *chrome, const struct head *head)
{
    write_head(chrome->writer.output, head);
    write_time(chrome, head->time);
    return chrome->writer.output;
}

struct members {
    struct output *output;
    bool opened;
};

static void write_member(void *context, const struct argument *argument)
{
    struct members *members = context;

    json_string(members->output, members->opened ? "," : ",\"args\":{", argument->key);
    output_string(members->output, ":");
    json_value(members->output, argument);
    members->opened = true;
}

NOINLINE static void write_arguments(struct output *output, const struct span *span)
{
    struct members members = {output, false};

    timeline_arguments(span, NULL, write_member, &members);
    if (members.opened)
        output_string(output, "}");
}

/* Makes both texts at the end of the output, and takes them off again. */
NOINLINE static void make_template(struct output *output, const struct span *span,
                                   struct span_template *template)
{
    size_t start = output->used;

    write_head(output, &(struct head){"X", span->name, span->group, 0, span->pid, span->tid});

    size_t head_size = output->used - start;
    json_string(output, "\"source_location\":", span->location);
    output_string(output, ",\"overhead_ns\":");

    size_t tail_size = output->used - start - head_size;
    *template =
        (struct span_template){span->label->hash, span->location.data, span->pid, .tid = span->tid};
    output->used = start;
    if (output->error || head_size > sizeof template->head || tail_size > sizeof template->tail)
        return;
    template->head_size = (uint8_t)head_size;
    template->tail_size = (uint8_t)tail_size;
    memcpy(template->head, output->data + start, head_size);
    memcpy(template->tail, output->data + start + head_size, tail_size);
}

NOINLINE static char *put_measurements(char *to, const struct measurements *measured)
{
    EACH_MEASUREMENT (measured->known, which) {
        if (!measured->values[which] && measurement_types[which].is_usually_zero)
            continue;
        to = stpcpy(PUT_LITERAL(to, "\""), measurement_types[which].key);
        to = PUT_LITERAL(digits_put(PUT_LITERAL(to, "\":"), measured->values[which]), ",");
    }
    return to;
}

/* For a stack span with a label. Returns false if it must go the slow way. */
static inline bool write_from_template(struct chrome *chrome, const struct span *span)
{
    struct output *output = chrome->writer.output;
    size_t slot =
        cache_index(span->label->hash + (uintptr_t)span->location.data + span->tid, TEMPLATE_BITS);
    struct span_template *template = &chrome->templates[slot];

    if (template->label_hash != span->label->hash || template->location != span->location.data ||
        template->tid != span->tid || template->pid != span->pid)
        make_template(output, span, template);

    char *to = template->head_size ? output_reserve(output, MAX_TEMPLATE_EVENT) : NULL;
    if (!to)
        return false;

    struct short_event event = {.slot = (uint16_t)slot,
                                .time = later(span->begin, chrome->origin) - chrome->origin,
                                .duration = span->end - span->begin,
                                .overhead = span->overhead};
    bool has_own = span->arguments || span->text.size || span->incomplete || span->owner;
    bool fits = !has_own && !span->location.size == !span->overhead;
    if (fits && !span->measured) {
        /* The thread has the kernel's work too, so this one keeps a third of the events. */
        to = output->behind && span->serial % 3 ? put_shorthand(to, template, &event)
                                                : put_event(to, template, &event);
        output->used = (size_t)(to - output->data);
        output_boundary(output);
        return true;
    }
    to = put_times(to, template, &event);
    if (fits && span->overhead)
        to = put_tail(put_measurements(PUT_LITERAL(to, ARGS_OPENING), span->measured), template,
                      &event);
    output->used = (size_t)(to - output->data);
    if (!fits || !span->overhead)
        write_arguments(output, span);
    output_end_record(output, "}");
    return true;
}

/* A plain "id" would be trace-wide, and a reused one would nest. */
static struct output *open_async(struct chrome *chrome, const struct head *head)
{
    struct output *output = open_event(chrome, head);

    output_field(output, ",\"id2\":{\"local\":\"", chrome->last_id);
    output_string(output, "\"}");
    return output;
}

/* Viewers ignore it, and our reader takes it in place of a name that --by has added values to. */
static void write_plain_name(struct output *output, struct text name)
{
    if (name.data)
        json_string(output, ",\"plain_name\":", name);
}

NOINLINE static void write_span(struct chrome *chrome, const struct span *span,
                                struct text plain_name)
{
    struct output *output = chrome->writer.output;

    if (span->depth) {
        open_event(chrome,
                   &(struct head){"X", span->name, span->group, span->begin, span->pid, span->tid});
        output_string(output, ",\"dur\":");
        write_microseconds(output, span->end - span->begin);
        write_arguments(output, span);
    } else {
        struct head head = {"b", span->name, span->group, span->begin, span->pid, span->tid};

        chrome->last_id++;
        open_async(chrome, &head);
        write_arguments(output, span);
        write_plain_name(output, plain_name);
        output_string(output, "}");
        head.phase = "e";
        head.time = span->end;
        head.tid = span->end_tid ? span->end_tid : span->tid;
        open_async(chrome, &head);
    }
    write_plain_name(output, plain_name);
    output_end_record(output, "}");
}

NOINLINE static void write_span_with_values(struct chrome *chrome, struct span span)
{
    char title[MAX_SLICE_TITLE];

    struct text name = span.name;

    span.name = timeline_title(&span, title);
    write_span(chrome, &span, name);
}

__attribute__((flatten)) static void on_span(void *state, const struct span *span)
{
    if (span->values.size)
        write_span_with_values(state, *span);
    else if (!span->depth || !span->label || !write_from_template(state, span))
        write_span(state, span, text_of(NULL));
}

static void write_point(struct chrome *chrome, const char *phase, const struct point *point)
{
    struct head head = {phase, point->name, point->group, point->time, point->pid, point->tid};
    struct output *output = open_event(chrome, &head);
    struct members members = {output, false};

    if (*phase == 'i')
        output_string(output, ",\"s\":\"t\"");
    timeline_point_arguments(point, NULL, write_member, &members);
    if (members.opened)
        output_string(output, "}");
    output_end_record(output, "}");
}

static void on_instant(void *state, const struct point *point)
{
    write_point(state, "i", point);
}

static void on_counter(void *state, const struct point *point)
{
    write_point(state, "C", point);
}

static void write_flow_event(struct chrome *chrome, const char *phase, const struct flow_point *at,
                             uint64_t time)
{
    struct head head = {
        phase, at->is_release ? RELEASE_NAME : TEXT("flow"), OWN_GROUP, time, at->pid, at->tid};
    struct output *output = open_event(chrome, &head);

    output_field(output, *phase == 'f' ? ",\"bp\":\"e\",\"id\":" : ",\"id\":", chrome->last_id);
    if (at->time > time) {
        output_field(output, ",\"args\":{\"" FLOW_DELAY_KEY "\":", at->time - time);
        output_string(output, "}");
    }
    output_string(output, "}");
}

static void on_flow(void *state, const struct flow_point *from, const struct flow_point *to)
{
    struct chrome *chrome = state;
    struct arrow arrow = timeline_arrow(from, to);

    if (arrow.needs_anchor)
        on_instant(chrome, &arrow.anchor);
    chrome->last_id++;
    write_flow_event(chrome, "s", from, arrow.start);
    write_flow_event(chrome, "f", to, arrow.finish);
    output_boundary(chrome->writer.output);
}

static void write_name(struct output *output, const char *kind, uint32_t pid, uint32_t tid,
                       struct text name)
{
    if (!name.data)
        return;
    output_printf(output,
                  ",\n{\"ph\":\"M\",\"name\":\"%s\",\"pid\":%" PRIu32 ",\"tid\":%" PRIu32
                  ",\"args\":{\"name\":",
                  kind, pid, tid);
    json_string(output, "", name);
    output_string(output, "}");
    output_end_record(output, "}");
}

static void on_names(void *state, const struct thread_names *names)
{
    struct output *output = ((struct writer *)state)->output;

    if (names->process.data)
        write_name(output, "process_name", names->pid, names->pid,
                   text_of(process_title(names->process, names->cgroup).text));
    write_name(output, "thread_name", names->pid, names->tid, names->thread);
}

/* A thread that has lost its slot is named again, which does no harm. */
static void name_state_track(struct chrome *chrome, const struct thread_state *stretch,
                             uint32_t tid)
{
    struct state_track *known = &chrome->state_tracks[stretch->tid % STATE_TRACKS];
    struct state_track track = {.pid = stretch->pid, .tid = stretch->tid};

    text_copy(&(char *){track.name},
              (struct text){stretch->thread_name.data,
                            MIN(stretch->thread_name.size, sizeof track.name)});
    if (memcmp(known, &track, sizeof track) == 0)
        return;
    *known = track;
    write_name(chrome->writer.output, "thread_name", stretch->pid, tid,
               text_of(string_format("%.*s %" PRIu32 " state", (int)sizeof track.name, track.name,
                                     stretch->tid)
                           .text));
}

/* The format has no thread states that all viewers read, so they get a thread of their own. */
static void on_thread_state(void *state, const struct thread_state *stretch)
{
    struct span span = timeline_thread_state(stretch);
    struct argument waker = {.value.type = VALUE_STRING, .key = TEXT("woken_by")};
    struct argument waker_tid = {.key = TEXT("waker_tid")};
    struct argument stall[STALL_ARGUMENTS];

    span.tid += STATE_TID_OFFSET;
    span.depth = 1;
    span.end--; /* so that it does not tie with the next */
    if (stretch->waker) {
        waker.value.string = stretch->waker->name.data ? stretch->waker->name : TEXT("(interrupt)");
        waker_tid.value.integer = stretch->waker->tid;
        waker.next = stretch->waker->tid ? &waker_tid : NULL;
        span.arguments = &waker;
    }
    if (stretch->stall)
        span.arguments = timeline_stall(stretch->stall, stretch->waker ? &waker : NULL, stall);
    name_state_track(state, stretch, span.tid);
    on_span(state, &span);
}

static void on_start(void *state, uint64_t time)
{
    struct chrome *chrome = state;

    chrome->origin = time - LEAD_IN;
    chrome->writer.output->expand = templates_expand;
    chrome->writer.output->expander = chrome->expanded;
    output_printf(chrome->writer.output,
                  "[{\"ph\":\"M\",\"name\":\"tracebpf_start\",\"pid\":0,\"tid\":0,\"args\":"
                  "{\"version\":\"" VERSION "\",\"monotonic_origin_ns\":\"%" PRIu64 "\"}}",
                  chrome->origin);
    output_flush(chrome->writer.output);
}

/* A merged trace has no kernel, and its one host would pass for that of every process. */
static void on_host(void *state, uint64_t time, const struct host_event *host)
{
    struct output *output = ((struct writer *)state)->output;

    output_printf(output,
                  ",\n{\"ph\":\"M\",\"name\":\"tracebpf_host\",\"pid\":0,\"tid\":0,\"args\":"
                  "{\"monotonic_ns\":\"%" PRIu64 "\",\"wall_ns\":\"%" PRIu64 "\"",
                  time, host->wall);
    if (host->kernel.size) {
        json_string(output, ",\"name\":", host->name);
        json_string(output, ",\"kernel\":", host->kernel);
    }
    output_string(output, "}");
    output_end_record(output, "}");
}

/* Thinning leaves short or deep spans out of this file, which changes what is read back from it. */
static void write_options(struct output *output, const struct report *report)
{
    const struct filter *filter = report->filter;
    char options[TEXT_MAX_BYTES + 64];
    char *end = options;

    if (!report->options.data && !filter->min_duration && !filter->depth)
        return;
    text_copy(&end, report->options);
    if (filter->min_duration)
        end += sprintf(end, "%s--min-duration=%" PRIu64 "ns", end > options ? " " : "",
                       filter->min_duration);
    if (filter->depth)
        end += sprintf(end, "%s--depth=%" PRIu32, end > options ? " " : "", filter->depth);
    json_string(output, ", \"options\": ", (struct text){options, (size_t)(end - options)});
}

static void on_finish(void *state, const struct report *report)
{
    struct output *output = ((struct writer *)state)->output;

    output_string(output,
                  ",\n{\"ph\":\"M\",\"name\":\"tracebpf_complete\",\"pid\":0,\"tid\":0,\"args\":{");
    json_totals(output, report, " ");
    write_options(output, report);
    output_string(output, "}}");
}

const struct format chrome_format = {
    .name = "chrome",
    .extension = ".json",
    .description = "a timeline for Perfetto or chrome://tracing",
    .advice = "open it at https://ui.perfetto.dev",
    .trailer = "\n]",
    .is_timeline = true,
    .state_size = sizeof(struct chrome),
    .ops = {.start = on_start,
            .host = on_host,
            .names = on_names,
            .span = on_span,
            .instant = on_instant,
            .counter = on_counter,
            .flow = on_flow,
            .band = timeline_on_band,
            .thread_state = on_thread_state,
            .wait = timeline_on_wait,
            .deadlock = timeline_on_deadlock,
            .finish = on_finish},
};
