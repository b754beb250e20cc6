/* The order matters: attach, then switch on; switch off, drain, finish the files, then detach. */
#include "loader/session/session.h"

#include "lib/base/units.h"
#include "loader/attach/attacher.h"
#include "loader/bpf/features.h"
#include "loader/os/log.h"
#include "loader/os/signals.h"
#include "loader/os/system.h"
#include "loader/output/metrics.h"
#include "loader/probes/registry.h"
#include "loader/session/console.h"
#include "loader/session/launch.h"
#include "loader/session/pace.h"
#include "loader/sources/drain.h"
#include "loader/sources/fast/fast.h"
#include "loader/sources/scheduler.h"

#include <errno.h>
#include <sys/utsname.h>

#define TICK (250 * MILLISECOND)
#define COMMAND_GRACE (300 * MILLISECOND) /* to trace a signalled command as it shuts down */
#define SETTLE_TIMEOUT_ON_STOP (300 * MILLISECOND)
#define SETTLE_TIMEOUT (10 * SECOND)
#define COMMIT_TIMEOUT (200 * MILLISECOND) /* for a preempted thread to finish its last record */
#define IN_TRANSIT (100 * MILLISECOND)     /* from a marker's timestamp until we can read it */
#define ENOUGH_FOR_FAST 100000             /* events, by which --fast would have stamped some */

struct session {
    const struct options *options;
    const struct mode *mode; /* or NULL */
    struct target target;
    struct filter filter;
    struct identity invoker;
    struct outputs outputs;
    struct sink sinks[MAX_OUTPUTS + 3];
    struct metrics *metrics; /* or NULL */
    struct loop_pace pace;
    struct launch launch;
    struct program program;
    struct attacher attacher;
    struct drain drain;
    struct scheduler scheduler;
    struct console console;
    struct pipeline *pipeline;
    struct batch batch;
    uint64_t signalled_at;
    bool reported_daemon, has_samples;
};

static bool open_outputs_and_launch(struct session *session, int *status)
{
    const struct options *options = session->options;
    struct identity named = {0};
    bool ready = identity_of_invoker(&session->invoker) &&
                 (!options->launch.user || identity_named(&named, options->launch.user));

    if (ready && session->target.kind == TARGET_COMMAND) {
        session->launch.inject = options->launch.inject;
        for (size_t i = 0; i < options->output_count; i++)
            session->launch.prints_to_stderr |= destination_shares_stdout(&options->outputs[i]);
        int failure = launch_prepare(&session->launch, session->target.command,
                                     options->launch.user ? &named : &session->invoker);
        *status = failure ? failure : *status;
        ready = !failure;
        session->target.pids = &session->launch.pid;
        session->target.pid_count = 1;
        session->target.file = session->launch.path;
    }
    session->outputs.max_size = options->max_size;
    session->outputs.has_deadline = options->live.duration != 0;
    if (ready && !(session->mode && session->mode->takes_outputs))
        ready = outputs_open(&session->outputs, options->outputs, options->output_count,
                             &session->invoker);
    if (ready && options->metrics)
        ready = (session->metrics = metrics_open(options->metrics)) != NULL;
    identity_free(&named);
    return ready;
}

static bool load(struct session *session)
{
    const struct options *options = session->options;

    /* Without multi-links, each probe site takes a descriptor. */
    raise_file_limit();
    session->drain = (struct drain){.program = &session->program};
    session->drain.translator.registry = &session->attacher.coverage.registry;
    session->drain.translator.load = (struct load){&session->attacher.coverage.registry,
                                                   .max_percent = options->live.max_overhead};
    session->batch.takes_runs = true;
    session->drain.translator.raw_sql = options->live.raw_sql;
    int error = program_load(&session->program, options->live.buffer_size, options->settings);
    if (!error && (options->settings.sched || options->settings.sample_period))
        error =
            scheduler_start(&session->scheduler, &session->program, options->live.stack_threshold);
    error = error ?: drain_open(&session->drain);
    if (!error) {
        session->program.shared->start_paused = session->options->live.start_paused;
        error = attacher_start(&session->attacher, &session->target, &session->program,
                               &session->launch.gate);
    }
    return !error ||
           log_failure("cannot load the BPF programs: %s; %s", strerror(-error), diagnose(error));
}

static bool start_sampler(struct session *session)
{
    const struct options *options = session->options;
    int error = options->settings.sample_period
                    ? sampler_start(&session->scheduler.sampler, &session->program)
                    : 0;

    session->has_samples = session->scheduler.sampler.program != NULL;
    if (error && options->live.needs_samples)
        return log_failure("cannot take the samples of --profile: %s", sampler_diagnose(error));
    if (error)
        log_warn("--why goes on without CPU samples, so it names no hot function: %s",
                 sampler_diagnose(error));
    return true;
}

static bool await_probes(struct session *session)
{
    enum attacher_phase phase = ATTACHER_STARTING;

    while (phase == ATTACHER_STARTING && !signals_stop_wanted())
        phase = attacher_wait(&session->attacher, ATTACHER_STARTING, POLL_MILLISECONDS);
    scheduler_await_resolver(&session->scheduler);
    if (signals_stop_wanted())
        log_error("interrupted before tracing began");
    return phase == ATTACHER_READY && !signals_stop_wanted();
}

static void describe_host(struct pipeline *pipeline)
{
    struct utsname system = {0};

    uname(&system);

    pipeline_add(pipeline, &EVENT(EVENT_HOST, 0, clock_now(),
                                  .host = {text_of(system.nodename), text_of(system.release),
                                           .wall = clock_read(CLOCK_REALTIME)}));
}

/* Those that change what a marker or a span costs, so that `diff` can tell unlike traces. */
static void describe_options(const struct session *session, bool fast_was_refused)
{
    const struct settings *settings = &session->options->settings;
    char options[64];

    snprintf(options, sizeof options, "%s%s%s%s%s", settings->fast ? " --fast" : "",
             fast_was_refused ? " (refused)" : "", settings->memory ? " --memory" : "",
             settings->stacks  ? " --stacks"
             : settings->sched ? " --sched"
                               : "",
             session->has_samples ? " --profile" : "");
    pipeline_add(session->pipeline,
                 &EVENT(EVENT_OPTIONS, 0, pipeline_totals(session->pipeline)->end,
                        .options = text_of(options + (*options == ' '))));
}

static struct live live_view(struct session *session, uint64_t now, uint64_t settled)
{
    return (struct live){.pipeline = session->pipeline,
                         .batch = &session->batch,
                         .notices = &session->attacher.coverage.notices,
                         .scheduler = &session->scheduler,
                         .outputs = &session->outputs,
                         .now = now,
                         .settled = settled,
                         .lost = drain_lost(&session->drain)};
}

static bool start_pipeline(struct session *session, uint64_t start)
{
    const struct mode *mode = session->mode;
    size_t count = session->outputs.count;

    memcpy(session->sinks, session->outputs.sinks, count * sizeof(struct sink));
    session->sinks[count++] = console_sink(&session->console);
    if (mode && mode->sink.ops)
        session->sinks[count++] = mode->sink;
    if (session->metrics)
        session->sinks[count++] = metrics_sink(session->metrics);
    session->filter = session->options->filter;
    if (mode && mode->takes_outputs)
        session->filter.min_duration = session->filter.depth = 0;
    session->pipeline = pipeline_new(
        &(struct pipeline_setup){&session->filter, session->sinks, count,
                                 quota_limit(&session->outputs),
                                 .where_delay = mode ? mode->where_delay : WAIT_FOR_ENDS},
        start);
    if (!session->pipeline)
        return log_failure("out of memory");
    struct live live = live_view(session, start, start);
    if (mode)
        mode->start(mode->state, &live);
    describe_host(session->pipeline);
    describe_options(session, false);
    return true;
}

static bool begin(struct session *session, int *status)
{
    const struct options *options = session->options;
    struct outputs *outputs = &session->outputs;
    bool is_launch = session->target.kind == TARGET_COMMAND;

    /* Earlier files survive until it is certain that there will be a trace. */
    if (!is_launch && !outputs_begin(outputs, &session->invoker))
        return false;
    uint64_t start = clock_now();
    session->program.shared->until =
        options->live.duration ? start + options->live.duration : UINT64_MAX;
    session->attacher.coverage.start = start;
    session->console =
        (struct console){.program = &session->program,
                         .coverage = &session->attacher.coverage,
                         .outputs = outputs,
                         .fast = session->drain.fast,
                         .load = &session->drain.translator.load,
                         .shares_terminal = session->mode && session->mode->takes_terminal};
    if (is_launch)
        launch_commit(&session->launch);
    console_begin(&session->console, options->live.duration);

    int failure = is_launch ? launch_release(&session->launch) : 0;
    *status = failure ? failure : *status;
    if (failure || (is_launch && !outputs_begin(outputs, &session->invoker)))
        return false;

    /* A launched command may want to say so itself. */
    if (!is_launch)
        notify_ready();
    return start_pipeline(session, start);
}

static void update_metrics(struct session *session, uint64_t now, int64_t targets)
{
    metrics_update(session->metrics, session->pipeline, now,
                   (struct tracer_metrics){.lost = drain_lost(&session->drain),
                                           .processes = targets > 0 ? (uint64_t)targets : 0,
                                           .dumps = session->mode ? session->mode->dumps : NULL});
}

static void note_activity(struct session *session, uint64_t now)
{
    const volatile struct shared *shared = session->program.shared;
    const struct mode *mode = session->mode;

    pace_note(&session->pace, now,
              pipeline_markers(session->pipeline) + shared->serial + shared->departures,
              session->target.kind == TARGET_COMMAND ||
                  (mode && mode->is_busy && mode->is_busy(mode->state)));
    scheduler_set_idle(&session->scheduler, pace_is_idle(&session->pace, now));
}

static const char *reason_to_stop(struct session *session, uint64_t now)
{
    const volatile struct shared *shared = session->program.shared;
    enum target_kind kind = session->target.kind;

    if (signals_stop_wanted() && !session->signalled_at)
        session->signalled_at = now;
    if (pipeline_stop_reason(session->pipeline))
        return pipeline_stop_reason(session->pipeline);
    if (now > shared->until)
        return "duration";
    if (session->signalled_at &&
        (kind != TARGET_COMMAND || session->launch.exited || shared->targets <= 0 ||
         now - session->signalled_at > COMMAND_GRACE))
        return "signal";
    return (kind == TARGET_PIDS || kind == TARGET_COMMAND) && shared->targets <= 0 ? "exit" : NULL;
}

static void tick(struct session *session)
{
    pipeline_release(session->pipeline, 0);
    outputs_flush(&session->outputs);
    pipeline_check_limit(session->pipeline);
    serials_renew(&session->program);
    console_update(&session->console, session->pipeline);
    if (session->launch.exited && !session->reported_daemon &&
        session->program.shared->targets > 0) {
        log_info("The command has exited; tracing its descendants until they exit, or Ctrl-C.");
        session->reported_daemon = true;
    }
}

/* What is done between rounds. `reached` is how far the drain has got. Returns as a mode's poll. */
static const char *poll_others(struct session *session, uint64_t now, uint64_t reached)
{
    const volatile struct shared *shared = session->program.shared;
    const struct mode *mode = session->mode;
    uint64_t settled = earlier(reached > IN_TRANSIT ? reached - IN_TRANSIT : 0, shared->until);
    struct live live = live_view(session, now, settled);

    if (drain_is_empty(&session->drain) &&
        registry_free_retired(&session->attacher.coverage.registry,
                              later(settled, SECOND) - SECOND))
        fast_forget_markers(session->drain.fast);
    if (pace_take_metrics(&session->pace, now))
        update_metrics(session, reached, shared->targets);
    return mode && mode->poll ? mode->poll(mode->state, &live) : NULL;
}

/* Moves one round of events into the pipeline. Returns whether more are ready. */
static bool take_round(struct session *session)
{
    struct drain *drain = &session->drain;
    struct batch *batch = &session->batch;
    /* Any notice that these records need was posted before they were. */
    uint64_t end = ring_end(&drain->ring);
    const struct site_registry *registry = &session->attacher.coverage.registry;
    size_t given_up = registry->given_up_count;

    notices_deliver(&session->attacher.coverage.notices, batch, 0);
    scheduler_deliver(&session->scheduler, batch);
    drain_begin_round(drain, end, batch);
    while (drain_next(drain, batch))
        pipeline_add_batch(session->pipeline, batch);
    if (registry->given_up_count > given_up)
        attacher_wake(&session->attacher);
    return drain->is_busy;
}

/* Once markers are switched off: takes the rest, and accounts for every loss. */
static void take_rest(struct session *session)
{
    struct drain *drain = &session->drain;
    struct pipeline *pipeline = session->pipeline;
    uint64_t deadline = 0;

    while (!pipeline_stop_reason(pipeline)) {
        if (take_round(session))
            continue;
        deadline = deadline ? deadline : clock_now() + COMMIT_TIMEOUT;
        if (drain_is_empty(drain) || clock_now() > deadline)
            break;
        ring_wait(&drain->ring, 1);
    }
    for (bool is_done = false; !is_done; pipeline_add_batch(pipeline, &session->batch))
        is_done = drain_finish(drain, &session->batch);
    pipeline_release_all(pipeline, session->program.shared->until);

    uint64_t placed = pipeline_totals(pipeline)->lost;
    if (drain_lost(drain) > placed)
        pipeline_add(pipeline,
                     &(struct event){.kind = EVENT_GAP, .gap.lost = drain_lost(drain) - placed});
}

static const char *trace(struct session *session)
{
    struct drain *drain = &session->drain;
    uint64_t next_tick = clock_now() + TICK;

    for (;;) {
        uint64_t looked_at = clock_now();
        bool busy = take_round(session);

        uint64_t now = clock_now();
        if (now >= next_tick && !pipeline_stop_reason(session->pipeline)) {
            tick(session);
            next_tick = now + TICK;
        }
        launch_poll(&session->launch);
        note_activity(session, now);
        const char *reason = reason_to_stop(session, now);
        if (!reason)
            reason = poll_others(session, now,
                                 busy ? pipeline_totals(session->pipeline)->end : looked_at);
        if (reason)
            return reason;
        note_activity(session, now); /* A dump may have been opened. */
        if (!busy)
            drain_wait(drain, pace_wait(&session->pace, now, session->program.shared->until));
    }
}

/* The attacher may have yet to report files that got their probes late. */
static void collect_last_notices(struct session *session, uint64_t end)
{
    struct notices *notices = &session->attacher.coverage.notices;
    uint64_t since = clock_now();
    uint64_t unfollowed = session->program.shared->unfollowed;

    while (attacher_wait(&session->attacher, ATTACHER_READY, POLL_MILLISECONDS) !=
           ATTACHER_SETTLED) {
        if (clock_now() - since >
            (signals_stop_wanted() ? SETTLE_TIMEOUT_ON_STOP : SETTLE_TIMEOUT)) {
            notices_post(notices, 0, 0, earlier(session->attacher.covered_until, end - 1), end, "",
                         "the trace ended while files were being attached");
            break;
        }
    }
    if (unfollowed && session->target.kind != TARGET_ALL)
        notices_post(notices, 0, 0, 0, end, "", "some children were past the cap on processes");
    notices_deliver(notices, &session->batch, end);
}

static bool finish(struct session *session, const char *reason)
{
    volatile struct shared *shared = session->program.shared;
    const struct totals *totals = pipeline_totals(session->pipeline);
    uint64_t now = clock_now();
    uint64_t end = shared->until = now < shared->until ? now : shared->until;

    log_status(NULL);
    attacher_cancel(&session->attacher);
    take_rest(session);
    if (pipeline_stop_reason(session->pipeline))
        end = totals->end; /* where the files end */
    scheduler_finish(&session->scheduler, &session->batch, end);
    collect_last_notices(session, end);
    add_unfired_probes(&session->attacher.coverage.registry, totals->end, &session->batch);
    pipeline_add_batch(session->pipeline, &session->batch);
    if (session->drain.fast && !fast_markers(session->drain.fast) &&
        totals->events > ENOUGH_FOR_FAST)
        describe_options(session, true);

    const struct mode *mode = session->mode;
    struct live live = live_view(session, end, end);
    if (mode && mode->stop)
        mode->stop(mode->state, &live);
    int error = pipeline_finish(session->pipeline, end, reason);
    if (error)
        log_error("cannot finish the trace: %s", strerror(-error));
    bool written = outputs_close(&session->outputs);
    written &= !mode || !mode->finish || mode->finish(mode->state, &live);
    if (session->metrics)
        update_metrics(session, end, 0);
    console_end(&session->console, totals);
    written &= metrics_close(session->metrics);
    session->metrics = NULL;
    quota_explain(&session->outputs);
    session->outputs.count = 0;
    return written && !error;
}

static void clean_up(struct session *session)
{
    if (session->program.shared)
        session->program.shared->until = 0;
    outputs_close(&session->outputs);
    metrics_close(session->metrics);
    console_flush(&session->console);
    signals_end_interrupts();
    attacher_join(&session->attacher);
    pipeline_free(session->pipeline);
    batch_free(&session->batch);
    drain_close(&session->drain);
    scheduler_close(&session->scheduler);
    program_close(&session->program);
    identity_free(&session->invoker);
}

/* Returns whether a whole trace was written; if not, `status` may have been made more exact. */
static bool run(struct session *session, int *status)
{
    const char *obstacle = diagnose_capabilities();

    if (!target_check(&session->target))
        return false;
    if (obstacle)
        return log_failure("%s", obstacle);
    /* Helpers and the command are forked first, so that they inherit none of what follows. */
    if (!open_outputs_and_launch(session, status))
        return false;
    signals_catch(session->target.kind == TARGET_COMMAND);
    return load(session) && await_probes(session) && start_sampler(session) &&
           begin(session, status) && finish(session, trace(session));
}

int session_run(struct options *options, const struct mode *mode)
{
    struct session session = {.options = options,
                              .mode = mode,
                              .target = options->target,
                              .pace.options = options,
                              .launch = LAUNCH_INIT};
    bool is_launch = session.target.kind == TARGET_COMMAND;
    int failure = is_launch ? EXIT_TRACING_FAILED : EXIT_FAILURE;
    bool traced = run(&session, &failure);
    bool command_runs_on = session.program.shared && session.program.shared->targets > 0;

    clean_up(&session);
    if (traced && mode && mode->conclude)
        mode->conclude(mode->state);
    launch_poll(&session.launch);
    if (traced && is_launch && command_runs_on && !session.launch.exited)
        log_info("Detached; waiting for the command to exit.");
    launch_finish(&session.launch);
    if (WIFSIGNALED(session.launch.wait_status) && !session.console.reported_death)
        log_warn("the command %s", wait_status_describe(session.launch.wait_status).text);
    return traced ? session.launch.status : failure;
}
