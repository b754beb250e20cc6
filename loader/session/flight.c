/* --flight: a live trace that writes nothing until something triggers a dump. */
#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/signals.h"
#include "loader/session/dumper.h"
#include "loader/session/launch.h"
#include "loader/session/session.h"
#include "loader/sources/scheduler.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

struct flight {
    const struct flight_rules *rules;
    struct recorder *recorder;
    struct dumper dumper;
    struct dump_counts counts;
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
        flight->counts.written += flight->dumper.is_whole;
        flight->counts.failed += !flight->dumper.is_whole;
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
    flight->counts.skipped_triggers = recorder_counts(flight->recorder)->skipped;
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
    if (flight->counts.written + flight->counts.failed < flight->rules->max_dumps)
        return NULL;
    log_warn("stopped at the --max-dumps of %s; --keep goes on for ever",
             format_count(flight->rules->max_dumps).text);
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
                     trigger->glob, trigger->limit);
        else if (trigger->percentile && !counts->has_learned[i])
            log_warn("the trigger '%s>%s' never learned its threshold, for which it needs %s spans "
                     "of one name; give a lower percentile, or a time",
                     trigger->glob, trigger->limit,
                     format_count(trigger_least_spans(trigger)).text);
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
    if (flight->counts.failed)
        log_warn("%s of %s dumps could not be written whole",
                 format_count(flight->counts.failed).text,
                 format_count(flight->counts.failed + flight->counts.written).text);
    return !flight->dumper.has_error || flight->dumper.options->keep;
}

static bool is_users_signal(int signal)
{
    return signals_stop_wanted() &&
           (signal == SIGINT || signal == SIGTERM || signal == SIGHUP || signal == SIGQUIT);
}

/* A service manager stops a service with these, and takes a death by one of them for a clean end.
 */
static bool is_managers_signal(int signal)
{
    return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || is_users_signal(signal);
}

static void on_learned(const struct trigger *trigger, struct text name, uint64_t threshold)
{
    log_info("Learned %s>%s: %s for %.*s, so far.", trigger->glob, trigger->limit,
             format_time(threshold).text, (int)name.size, name.data);
}

static bool is_busy(const void *state)
{
    const struct flight *flight = state;

    return flight->dumper.dump || recorder_has_dump(flight->recorder);
}

static int run(struct flight *flight, struct options *options)
{
    struct mode mode = {.state = flight,
                        .sink = recorder_sink(flight->recorder),
                        .takes_outputs = true,
                        .where_delay = WAIT_FOR_NOTHING,
                        .start = start,
                        .dumps = &flight->counts,
                        .poll = poll_mode,
                        .is_busy = is_busy,
                        .finish = finish};

    signals_want_trigger();
    return session_run(options, &mode);
}

int flight_run(struct options *options)
{
    int status = options->target.kind == TARGET_COMMAND ? EXIT_TRACING_FAILED : EXIT_FAILURE;

    if (!dump_files_check(options->outputs, options->output_count))
        return EXIT_USAGE;
    options->flight.has_stacks = options->settings.stacks || options->settings.sample_period;
    options->flight.is_stop_signal =
        options->target.selectors ? is_managers_signal : is_users_signal;
    options->flight.on_learned = on_learned;
    struct flight *flight = calloc(1, sizeof *flight);
    struct recorder *recorder = recorder_new(&options->flight);
    if (flight && recorder) {
        flight->rules = &options->flight;
        flight->recorder = recorder;
        flight->dumper.options = options;
        if (dumper_open(&flight->dumper))
            status = run(flight, options);
        dumper_close(&flight->dumper);
    } else {
        log_error("out of memory");
    }
    recorder_free(recorder);
    free(flight);
    return status;
}
