#include "loader/session/dumper.h"

#include "lib/explain/explain.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/text/explanation.h"
#include "loader/os/log.h"
#include "loader/os/system.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/resource.h>
#include <unistd.h>

#define NICENESS 10 /* the target and the drain come first */

static bool open_files(struct dumper *dumper)
{
    const struct options *options = dumper->options;

    dumper->outputs = (struct outputs){.max_size = options->max_size,
                                       .has_deadline = options->live.duration != 0};
    return outputs_open(&dumper->outputs, dumper->files.destinations, options->output_count,
                        &dumper->files.user);
}

bool dumper_open(struct dumper *dumper)
{
    const struct options *options = dumper->options;

    dumper->files.outputs = options->outputs;
    dumper->files.count = options->output_count;
    dumper->files.keep = options->keep;
    if (!dump_files_open(&dumper->files))
        return false;
    dump_files_next(&dumper->files);
    dumper->files.number--;

    bool opened = open_files(dumper);
    outputs_close(&dumper->outputs);
    if (opened || !options->keep || dumper->outputs.quota != QUOTA_RESERVE)
        return opened;
    log_warn("recording all the same; dumps are lost until there is space");
    return true;
}

void dumper_close(struct dumper *dumper)
{
    dump_files_close(&dumper->files);
}

static void warn_of_holes(const struct dumper *dumper, const struct totals *totals)
{
    const struct dump *dump = dumper->dump;
    uint64_t memory = dumper->options->flight.memory;

    if (dump_is_short(dump))
        log_warn("dump %" PRIu64
                 " holds only the last %s, since the --flight-memory of %s was full; raise "
                 "that, or fire fewer markers",
                 dumper->files.number, format_time(totals->end - dump->clip.whole_from).text,
                 format_size(memory).text);
    if (dump->clip.lacks_state)
        log_warn("dump %" PRIu64
                 " lacks some threads or spans from before its window, since too many were "
                 "open; raise --flight-memory, or look for begins without ends",
                 dumper->files.number);
    if (totals->lost)
        log_warn("dump %" PRIu64 " lacks %s lost event%s; raise --buffer-size",
                 dumper->files.number, format_count(totals->lost).text, plural(totals->lost));
}

/* Runs the dump through a new pipeline. Sets `totals`, unless that has stopped early. */
static int play(struct dumper *dumper, const struct pipeline_setup *setup, struct totals *totals)
{
    const struct dump *dump = dumper->dump;
    struct pipeline *pipeline = pipeline_new(setup, dump->clip.start);
    struct batch notices = {0};

    if (!pipeline)
        return -ENOMEM;

    int error = dump_play(dump, pipeline);
    notices_copy_lasting(dumper->notices, &notices, dump->end);
    pipeline_add_batch(pipeline, &notices);
    batch_free(&notices);
    error = error ?: pipeline_finish(pipeline, dump->end, dump_reason(dump));
    if (!error && !pipeline_stop_reason(pipeline))
        *totals = *pipeline_totals(pipeline);
    pipeline_free(pipeline);
    return error;
}

static int play_for_explain(void *dumper, const struct pipeline_setup *setup)
{
    return play(dumper, setup, &(struct totals){0});
}

static void on_message(UNUSED void *context, enum message_kind kind, const char *text)
{
    if (kind == MESSAGE_ERROR)
        log_warn("cannot explain the dump: %s", text);
}

/* What follows the dump's cause in its log line: of its span, or else of the costliest tail. */
static struct string explain_dump(struct dumper *dumper)
{
    const struct dump *dump = dumper->dump;
    const struct cause *cause = &dump->causes[dump->span.cause];
    const struct filter *asked = &dumper->options->filter;
    struct filter filter = {.exclude = asked->exclude, .idle = asked->idle};
    struct span_start start = {dump->span.begin, cause->pid, cause->tid};
    bool has_span = cause->kind == CAUSE_SPAN;
    struct question question = {
        &filter, has_span ? dump->span.name : NULL,         .read = play_for_explain,
        dumper,  &(struct observer){.message = on_message}, has_span ? &start : NULL};
    struct findings findings;
    struct string text = {""};

    if (explain(&question, &findings) == 0 && findings.count) {
        const struct explanation *found = findings.list;
        struct string first = explanation_first_cause(&findings);

        if (has_span && found->instance_count && found->instances->arguments)
            string_append(text.text, " Arguments: %s.",
                          plain_arguments(text_of(NULL), found->instances->arguments, 0).text);
        if (has_span && found->instance_count && found->instances->is_open)
            string_append(text.text, " Open for %s when the dump ends.",
                          format_time(found->instances->duration).text);
        if (*first.text && has_span)
            string_append(text.text, " First cause: %s.", first.text);
        else if (*first.text)
            string_append(text.text, " First cause of the slowest %s: %s.",
                          printable(plain_name(found->name->text)).text, first.text);
    }
    findings_free(&findings);
    return text;
}

static void announce(struct dumper *dumper)
{
    const struct cause *cause = &dumper->dump->causes[dumper->dump->span.cause];
    struct string line = string_format("Dump %" PRIu64 ", %s", dumper->files.number, cause->text);

    if (cause->pid)
        string_append(line.text, " in pid %u, tid %u", cause->pid, cause->tid);
    if (log_enabled(LEVEL_INFO))
        log_info("%s.%s", line.text, explain_dump(dumper).text);
}

/* Sets `totals` as play() does. Returns whether the files are whole. */
static bool write_files(struct dumper *dumper, struct totals *totals)
{
    struct outputs *outputs = &dumper->outputs;
    bool begun = open_files(dumper) && outputs_begin(outputs, &dumper->files.user);
    int error = 0;

    if (begun) {
        dump_files_add(&dumper->files, outputs);
        error = play(dumper,
                     &(struct pipeline_setup){&dumper->options->filter, outputs->sinks,
                                              outputs->count, .limit = quota_limit(outputs)},
                     totals);
    }
    if (error)
        log_error("cannot finish dump %" PRIu64 ": %s", dumper->files.number, strerror(-error));
    dumper->has_error |= !outputs_close(outputs) || !begun || error;
    return begun && !error && !outputs_have_failed(outputs) && outputs->quota != QUOTA_RESERVE;
}

static void *write_dump(void *context)
{
    struct dumper *dumper = context;
    struct totals totals = {0};

    if (gettid() != getpid())
        setpriority(PRIO_PROCESS, (id_t)gettid(), getpriority(PRIO_PROCESS, 0) + NICENESS);
    dump_files_next(&dumper->files);
    dumper->is_whole = write_files(dumper, &totals);
    dump_files_settle(&dumper->files, dumper->is_whole);
    announce(dumper);
    if (totals.end)
        warn_of_holes(dumper, &totals);
    if (!dumper->outputs.begun || (dumper->options->keep && !dumper->is_whole)) {
        log_warn("dump %" PRIu64 " is lost%s; recording goes on", dumper->files.number,
                 dumper->outputs.quota == QUOTA_RESERVE ? ", as its disk is full" : "");
    } else {
        quota_explain(&dumper->outputs);
        outputs_list(&dumper->outputs);
    }
    dumper->is_done = true;
    return NULL;
}

void dumper_start(struct dumper *dumper, struct dump *dump, struct notices *notices)
{
    dump->own_pid = (uint32_t)getpid();
    dumper->dump = dump;
    dumper->notices = notices;
    dumper->is_done = false;
    dumper->has_thread = thread_start(&dumper->thread, write_dump, dumper) == 0;
    /* A stalled drain only loses events, and counts them. */
    if (!dumper->has_thread)
        write_dump(dumper);
}

struct dump *dumper_collect(struct dumper *dumper, bool wait)
{
    struct dump *dump = dumper->dump;

    if (!dump || (!wait && !dumper->is_done))
        return NULL;
    if (dumper->has_thread)
        pthread_join(dumper->thread, NULL);
    dumper->dump = NULL;
    return dump;
}
