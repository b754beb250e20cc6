#include "loader/session/dumper.h"

#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/output/quota.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#define NICENESS 10 /* the target and the drain come first */

static bool open_files(struct dumper *dumper)
{
    const struct options *options = dumper->options;

    dumper->outputs = (struct outputs){.max_size = options->max_size,
                                       .has_deadline = options->live.duration != 0};
    return outputs_open(&dumper->outputs, dumper->names.destinations, options->output_count,
                        &dumper->user);
}

bool dumper_prepare(struct dumper *dumper)
{
    if (!identity_of_invoker(&dumper->user))
        return false;
    dump_names_next(&dumper->names, dumper->options, &dumper->user);
    dumper->names.number--;
    bool opened = open_files(dumper);
    outputs_close(&dumper->outputs);
    return opened;
}

static void warn_of_holes(const struct dumper *dumper, const struct totals *totals)
{
    const struct dump *dump = dumper->dump;
    uint64_t memory = dumper->options->flight.memory;

    if (dump_is_short(dump))
        log_warn("dump %u holds only the last %s, since the --flight-memory of %s was full; raise "
                 "that, or fire fewer markers",
                 dumper->names.number, format_time(totals->end - dump->clip.whole_from).text,
                 format_size(memory).text);
    if (dump->clip.lacks_state)
        log_warn("dump %u lacks some threads or spans from before its window, since too many were "
                 "open; raise --flight-memory, or look for begins without ends",
                 dumper->names.number);
    if (totals->lost)
        log_warn("dump %u lacks %s lost event%s; raise --buffer-size", dumper->names.number,
                 format_count(totals->lost).text, plural(totals->lost));
}

static int build(struct dumper *dumper)
{
    struct dump *dump = dumper->dump;
    struct outputs *outputs = &dumper->outputs;
    struct pipeline_setup setup = {&dumper->options->filter, outputs->sinks, outputs->count,
                                   quota_limit(outputs)};
    struct pipeline *pipeline = pipeline_new(&setup, dump->clip.start);
    struct batch notices = {0};

    if (!pipeline)
        return -ENOMEM;

    int error = dump_play(dump, pipeline);
    notices_copy_lasting(dumper->notices, &notices, dump->end);
    pipeline_add_batch(pipeline, &notices);
    batch_free(&notices);
    if (!error)
        error = pipeline_finish(pipeline, dump->end, dump_reason(dump));
    if (!error && !pipeline_stop_reason(pipeline))
        warn_of_holes(dumper, pipeline_totals(pipeline));
    pipeline_free(pipeline);
    return error;
}

static void *write_dump(void *context)
{
    struct dumper *dumper = context;
    const struct cause *cause = &dumper->dump->causes[0];

    if (gettid() != getpid())
        setpriority(PRIO_PROCESS, (id_t)gettid(), getpriority(PRIO_PROCESS, 0) + NICENESS);
    dump_names_next(&dumper->names, dumper->options, &dumper->user);
    if (cause->pid)
        log_info("Dump %u, %s in pid %u, tid %u.", dumper->names.number, cause->text, cause->pid,
                 cause->tid);
    else
        log_info("Dump %u, %s.", dumper->names.number, cause->text);

    bool begun = open_files(dumper) && outputs_begin(&dumper->outputs, &dumper->user);
    int error = begun ? build(dumper) : 0;
    if (error)
        log_error("cannot finish dump %u: %s", dumper->names.number, strerror(-error));
    dumper->failures += !outputs_close(&dumper->outputs) || !begun || error;
    quota_explain(&dumper->outputs);
    outputs_list(&dumper->outputs);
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
