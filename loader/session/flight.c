/* --flight: a live trace that writes nothing until something triggers a dump. */
#include "lib/base/units.h"
#include "lib/flight/window.h"
#include "loader/os/log.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"
#include "loader/output/outputs.h"
#include "loader/session/launch.h"
#include "loader/session/session.h"
#include "loader/sources/scheduler.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define NICENESS 10 /* the target and the drain come first */

/* Writes a dump on a thread of its own, so that the drain goes on. */

/* The files of one dump: trace.json becomes trace.1.json, trace.2.json, ... */

/* Starts zeroed. */
struct dump_names {
    unsigned number;
    struct destination destinations[MAX_OUTPUTS];
    char paths[MAX_OUTPUTS][PATH_MAX];
};

/* Starts zeroed, but for the options. */
struct dumper {
    const struct options *options;
    struct identity user;
    struct notices *notices;
    struct dump *dump; /* the one in hand, or NULL */
    pthread_t thread;
    bool has_thread;
    atomic_bool is_done;
    unsigned failures;
    struct dump_names names;
    struct outputs outputs;
};

/* Standard output, a pipe, a device or a URL, which keeps its name. */
static bool is_stream(const struct destination *destination)
{
    struct stat status;

    return destination_is_stdout(destination) || destination_is_url(destination) ||
           (stat(destination->path, &status) == 0 && !S_ISREG(status.st_mode));
}

/* Checks that each output can take many dumps, and says what is wrong. */
static bool dump_names_check(const struct options *options)
{
    for (size_t i = 0; i < options->output_count; i++) {
        const struct destination *output = &options->outputs[i];

        if (format_grows(output->format) && is_stream(output) && !destination_is_url(output) &&
            strcmp(output->path, "/dev/null") != 0)
            return log_failure(
                "--flight writes a numbered file for each dump, so the %s output cannot go "
                "to '%s'; name a regular file with -o",
                output->format->name, output->path);
    }
    return true;
}

/* The number goes before the extension, so that the name still tells the format. */
static size_t stem_size(const char *path)
{
    const struct format *format = format_for_path(path);
    size_t size = strlen(path) - (path_is_gzip(path) ? strlen(".gz") : 0);
    const char *slash = strrchr(path, '/');
    const char *dot = memrchr(path, '.', size);

    if (format)
        return size - strlen(format->extension);
    return dot && dot > (slash ? slash + 1 : path) ? (size_t)(dot - path) : size;
}

static bool is_taken(struct dump_names *names, size_t index, const struct destination *output)
{
    char *path = names->paths[index];
    size_t stem = stem_size(output->path);
    struct stat status;

    names->destinations[index] = *output;
    if (is_stream(output))
        return false;
    /* A path that was cut is too long to open as well. */
    if (snprintf(path, sizeof names->paths[index], "%.*s.%u%s", (int)stem, output->path,
                 names->number, output->path + stem) >= (int)sizeof names->paths[index])
        memset(path, 'x', sizeof names->paths[index] - 1);
    names->destinations[index].path = path;
    return lstat(path, &status) == 0;
}

static int find_number(void *context)
{
    struct dumper *dumper = context;

    for (bool taken = true; taken;) {
        taken = false;
        dumper->names.number++;
        for (size_t i = 0; i < dumper->options->output_count; i++)
            taken |= is_taken(&dumper->names, i, &dumper->options->outputs[i]);
    }
    return 0;
}

/* Moves on to the next number under which no output exists. */
static void choose_names(struct dumper *dumper)
{
    /* If we cannot act as the user, opening the files will fail too, and say so. */
    if (identity_act(&dumper->user, find_number, dumper))
        find_number(dumper);
}

static bool open_files(struct dumper *dumper)
{
    const struct options *options = dumper->options;

    dumper->outputs = (struct outputs){.max_size = options->max_size,
                                       .has_deadline = options->live.duration != 0};
    return outputs_open(&dumper->outputs, dumper->names.destinations, options->output_count,
                        &dumper->user);
}

/* Checks that a dump could be written now, and says why not. Leaves no file. */
static bool dumper_prepare(struct dumper *dumper)
{
    if (!identity_of_invoker(&dumper->user))
        return false;
    choose_names(dumper);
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
                                   .limit = quota_limit(outputs)};
    struct pipeline *pipeline = pipeline_new(&setup, dump->clip.start);
    struct batch notices = {0};

    if (!pipeline)
        return -ENOMEM;

    int error = dump_play(dump, pipeline);
    notices_copy_lasting(dumper->notices, &notices, dump->end);
    pipeline_add_batch(pipeline, &notices);
    batch_free(&notices);
    error = error ?: pipeline_finish(pipeline, dump->end, dump_reason(dump));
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
    choose_names(dumper);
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

static void dumper_start(struct dumper *dumper, struct dump *dump, struct notices *notices)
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

/* Hands the dump back once it is written; else returns NULL, unless told to wait. */
static struct dump *dumper_collect(struct dumper *dumper, bool wait)
{
    struct dump *dump = dumper->dump;

    if (!dump || (!wait && !dumper->is_done))
        return NULL;
    if (dumper->has_thread)
        pthread_join(dumper->thread, NULL);
    dumper->dump = NULL;
    return dump;
}

struct flight {
    const struct flight_rules *rules;
    struct recorder *recorder;
    struct dumper dumper;
    uint64_t collected;
};

static void start(void *state, const struct live *live)
{
    struct flight *flight = state;

    recorder_start(flight->recorder, live->pipeline);
    log_info("Keeping the last %s; `kill -USR1 %d` writes it out.",
             format_time(flight->rules->length).text, getpid());
}

/* Returns whether a dump was handed to the dumper. */
static bool move_dumps(struct flight *flight, const struct live *live, bool wait)
{
    struct dump *dump = dumper_collect(&flight->dumper, wait);

    if (dump) {
        recorder_done(flight->recorder, dump);
        flight->collected++;
    }
    dump = recorder_take(flight->recorder);
    if (dump)
        dumper_start(&flight->dumper, dump, live->notices);
    return dump != NULL;
}

static void poll_recorder(struct flight *flight, const struct live *live)
{
    if (signals_take_trigger())
        recorder_signal(flight->recorder, live->now);
    recorder_resolved(flight->recorder, live->scheduler->resolved_until);
    recorder_poll(flight->recorder, live->settled, live->lost);
}

static const char *poll_mode(void *state, const struct live *live)
{
    struct flight *flight = state;

    poll_recorder(flight, live);
    if (recorder_wants_stacks(flight->recorder)) {
        scheduler_ask_blocked(live->scheduler, live->batch, live->now);
        pipeline_add_batch(live->pipeline, live->batch);
    }
    move_dumps(flight, live, false);
    if (flight->collected < flight->rules->max_dumps)
        return NULL;
    log_warn("stopped at the --max-dumps of %s", format_count(flight->collected).text);
    return "max-dumps";
}

static void report_triggers(const struct flight *flight)
{
    const struct flight_counts *counts = recorder_counts(flight->recorder);

    for (size_t i = 0; i < flight->rules->trigger_count; i++) {
        const struct trigger *trigger = &flight->rules->triggers[i];

        if (!counts->matched[i])
            log_warn("the trigger '%s>%s' never matched: no span had that name or group; check it "
                     "against the summary, and against --only, --exclude and --where",
                     trigger->glob, trigger->time);
    }
    if (counts->skipped)
        log_info("%s trigger%s made no dump, because of --cooldown or --max-dumps.",
                 format_count(counts->skipped).text, plural(counts->skipped));
    if (!counts->dumps)
        log_info("Nothing triggered a dump, so no file was written.");
}

static bool finish(void *state, const struct live *live)
{
    struct flight *flight = state;

    poll_recorder(flight, live);
    while (move_dumps(flight, live, true))
        continue;
    report_triggers(flight);
    return !flight->dumper.failures;
}

static bool is_users_signal(int signal)
{
    return signals_stop_wanted() &&
           (signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT);
}

static int run(struct flight *flight, struct options *options)
{
    struct mode mode = {.state = flight,
                        .sink = recorder_sink(flight->recorder),
                        .takes_outputs = true,
                        .where_delay = WAIT_FOR_NOTHING,
                        .start = start,
                        .poll = poll_mode,
                        .finish = finish};

    signals_want_trigger();
    return session_run(options, &mode);
}

int flight_run(struct options *options)
{
    int status = options->target.kind == TARGET_COMMAND ? EXIT_TRACING_FAILED : EXIT_FAILURE;

    if (!dump_names_check(options))
        return EXIT_USAGE;
    options->flight.has_stacks = options->settings.stacks || options->settings.sample_period;
    options->flight.is_users_signal = is_users_signal;
    struct flight *flight = calloc(1, sizeof *flight);
    struct recorder *recorder = recorder_new(&options->flight);
    if (flight && recorder) {
        flight->rules = &options->flight;
        flight->recorder = recorder;
        flight->dumper.options = options;
        if (dumper_prepare(&flight->dumper))
            status = run(flight, options);
        identity_free(&flight->dumper.user);
    } else {
        log_error("out of memory");
    }
    recorder_free(recorder);
    free(flight);
    return status;
}
