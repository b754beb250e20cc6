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

static const char *reason_to_stop(void *context, uint64_t backlog)
{
    struct dumper *dumper = context;

    dumper->room = outputs_room(&dumper->outputs, backlog);
    return dumper->room == ROOM_LEFT ? NULL : room_stop_reason(dumper->room);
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
    struct builder *builder = builder_new(&dumper->options->filter, dumper->outputs.sinks,
                                          dumper->outputs.count, dump->clip.start);

    if (!builder)
        return -ENOMEM;
    builder_limit(builder, reason_to_stop, dumper);
    int error = dump_play(dump, builder);
    outputs_flush(&dumper->outputs); /* or it might happen while the notices are locked */
    notices_copy_lasting(dumper->notices, builder, dump->end);
    if (!error)
        error = builder_finish(builder, dump->end, dump_reason(dump));
    if (!error && dumper->room == ROOM_LEFT)
        warn_of_holes(dumper, builder_totals(builder));
    builder_free(builder);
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
    dumper->room = ROOM_LEFT;
    bool begun = open_files(dumper) && outputs_begin(&dumper->outputs, &dumper->user);
    int error = begun ? build(dumper) : 0;
    if (error)
        log_error("cannot finish dump %u: %s", dumper->names.number, strerror(-error));
    dumper->failures += !outputs_close(&dumper->outputs) || !begun || error;
    outputs_explain_room(&dumper->outputs, dumper->room);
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
