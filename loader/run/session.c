/* The order matters: attach, then switch on; switch off, drain, finish the files, then detach. */
#include "loader/run/session.h"

#include "lib/base/units.h"
#include "lib/base/wait_status.h"
#include "loader/fast/fast.h"
#include "loader/foreign/advice.h"
#include "loader/kernel/diagnosis.h"
#include "loader/log.h"
#include "loader/outputs/room.h"
#include "loader/run/console.h"
#include "loader/run/drain.h"
#include "loader/run/launch.h"
#include "loader/run/scheduler.h"
#include "loader/signals.h"
#include "loader/system.h"

#include <errno.h>
#include <stdio.h>
#include <sys/utsname.h>

#define POLL_MILLISECONDS 20
#define TICK (250 * MILLISECOND)
#define COMMAND_GRACE (300 * MILLISECOND) /* to trace a signalled command as it shuts down */
#define HURRIED_SETTLE (300 * MILLISECOND)
#define PATIENT_SETTLE (10 * SECOND)
#define IN_TRANSIT (100 * MILLISECOND) /* from a marker's timestamp until we can read it */
#define ENOUGH_FOR_FAST 100000         /* events, by which --fast would have stamped some */

struct session {
    const struct options *options;
    const struct mode *mode; /* or NULL */
    struct target target;
    struct filter filter;
    struct identity invoker;
    struct outputs outputs;
    struct sink sinks[MAX_OUTPUTS + 2];
    struct launch launch;
    struct program program;
    struct scout scout;
    struct drain drain;
    struct scheduler scheduler;
    struct console console;
    enum room room;
    uint64_t signalled_at;
    bool told_of_daemon;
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
    identity_free(&named);
    return ready;
}

static bool may_continue(void *context)
{
    struct session *session = context;

    session->room = outputs_room(&session->outputs, builder_backlog(session->drain.builder));
    return session->room == ROOM_LEFT;
}

static bool load(struct session *session)
{
    const struct options *options = session->options;

    /* Without multi-links, each probe site takes a descriptor. */
    raise_file_limit();
    session->drain = (struct drain){.program = &session->program,
                                    .may_continue = may_continue,
                                    .context = session,
                                    .may_ask_seldom = &session->outputs.has_ample_room};
    session->drain.translator.book = &session->scout.coverage.book;
    session->drain.translator.raw_sql = options->live.raw_sql;
    int error = program_load(&session->program, options->live.buffer_size, options->settings);
    if (!error && options->settings.sched)
        error =
            scheduler_start(&session->scheduler, &session->program, options->live.stack_threshold);
    if (!error)
        error = drain_open(&session->drain);
    if (!error) {
        session->program.shared->start_paused = session->options->live.start_paused;
        error = scout_start(&session->scout, &session->target, &session->program,
                            &session->launch.gate);
    }
    if (error)
        log_error("cannot load the BPF programs: %s; %s", strerror(-error), diagnose(error));
    return !error;
}

static bool await_probes(struct session *session)
{
    enum scout_phase phase = SCOUT_STARTING;

    while (phase == SCOUT_STARTING && !signals_stop_wanted())
        phase = scout_wait(&session->scout, SCOUT_STARTING, POLL_MILLISECONDS);
    if (signals_stop_wanted())
        log_error("interrupted before tracing began");
    return phase == SCOUT_READY && !signals_stop_wanted();
}

static void describe_host(struct builder *builder)
{
    struct utsname system = {0};
    struct timespec wall;

    uname(&system);
    clock_gettime(CLOCK_REALTIME, &wall);
    builder_add(builder, &(struct event){.kind = EVENT_HOST,
                                         .time = clock_now(),
                                         .number = wall.tv_sec * SECOND + wall.tv_nsec,
                                         .name = text_of(system.nodename),
                                         .text = text_of(system.release)});
}

/* Those that change what a marker or a span costs, so that `diff` can tell unlike traces. */
static void describe_options(const struct session *session, bool fast_was_refused)
{
    const struct settings *settings = &session->options->settings;
    char options[64];

    snprintf(options, sizeof options, "%s%s%s%s", settings->fast ? " --fast" : "",
             fast_was_refused ? " (refused)" : "", settings->memory ? " --memory" : "",
             settings->stacks  ? " --stacks"
             : settings->sched ? " --sched"
                               : "");
    builder_add(session->drain.builder,
                &(struct event){.kind = EVENT_OPTIONS,
                                .time = builder_totals(session->drain.builder)->end,
                                .text = text_of(options + (*options == ' '))});
}

static struct live live_view(struct session *session, uint64_t now, uint64_t settled)
{
    return (struct live){.builder = session->drain.builder,
                         .notices = &session->scout.coverage.notices,
                         .scheduler = &session->scheduler,
                         .now = now,
                         .settled = settled,
                         .lost = drain_lost(&session->drain)};
}

static bool start_builder(struct session *session, uint64_t start)
{
    const struct mode *mode = session->mode;
    size_t count = session->outputs.count;

    memcpy(session->sinks, session->outputs.sinks, count * sizeof(struct sink));
    session->sinks[count++] = console_sink(&session->console);
    if (mode)
        session->sinks[count++] = mode->sink;
    session->filter = session->options->filter;
    if (mode && mode->takes_outputs)
        session->filter.min_duration = session->filter.depth = 0;
    session->drain.builder = builder_new(&session->filter, session->sinks, count, start);
    if (!session->drain.builder) {
        log_error("out of memory");
        return false;
    }
    struct live live = live_view(session, start, start);
    if (mode)
        mode->start(mode->state, &live);
    describe_host(session->drain.builder);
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
    session->scout.coverage.start = start;
    session->console =
        (struct console){.program = &session->program,
                         .scout = &session->scout,
                         .outputs = outputs,
                         .fast = session->drain.fast,
                         .shares_terminal = session->mode && session->mode->takes_terminal};
    if (is_launch)
        launch_commit(&session->launch);
    console_begin(&session->console, options->live.duration);

    int failure = is_launch ? launch_release(&session->launch) : 0;
    *status = failure ? failure : *status;
    if (failure || (is_launch && !outputs_begin(outputs, &session->invoker)))
        return false;

    return start_builder(session, start);
}

static const char *reason_to_stop(struct session *session, uint64_t now)
{
    const volatile struct shared *shared = session->program.shared;
    enum target_kind kind = session->target.kind;

    if (signals_stop_wanted() && !session->signalled_at)
        session->signalled_at = now;
    if (session->room != ROOM_LEFT)
        return room_stop_reason(session->room);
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
    outputs_flush(&session->outputs);
    session->drain.stopped = !may_continue(session);
    console_update(&session->console, builder_totals(session->drain.builder));
    if (session->launch.exited && !session->told_of_daemon &&
        session->program.shared->targets > 0) {
        log_info("The command has exited; tracing its descendants until they exit, or Ctrl-C.");
        session->told_of_daemon = true;
    }
}

/* `reached` is how far the drain has got. */
static const char *tend_mode(struct session *session, uint64_t now, uint64_t reached)
{
    uint64_t until = session->program.shared->until;
    uint64_t settled = reached > IN_TRANSIT ? reached - IN_TRANSIT : 0;
    struct live live = live_view(session, now, settled < until ? settled : until);

    return session->mode->tend(session->mode->state, &live);
}

static const char *trace(struct session *session)
{
    struct drain *drain = &session->drain;
    uint64_t next_tick = clock_now() + TICK;

    for (;;) {
        uint64_t looked_at = clock_now();
        /* Any notice that these records need was posted before they were. */
        uint64_t end = ring_end(&drain->ring);
        notices_deliver(&session->scout.coverage.notices, drain->builder, 0);
        scheduler_deliver(&session->scheduler, drain->builder);
        bool busy = drain_some(drain, end);

        uint64_t now = clock_now();
        if (now >= next_tick && !drain->stopped) {
            tick(session);
            next_tick = now + TICK;
        }
        launch_tend(&session->launch);
        const char *reason = reason_to_stop(session, now);
        if (!reason && session->mode)
            reason =
                tend_mode(session, now, busy ? builder_totals(drain->builder)->end : looked_at);
        if (reason)
            return reason;
        if (!busy)
            drain_wait(drain, POLL_MILLISECONDS);
    }
}

/* The scout may still owe news of files that came too late. */
static void collect_last_notices(struct session *session, uint64_t end)
{
    struct notices *notices = &session->scout.coverage.notices;
    uint64_t since = clock_now();
    uint64_t unfollowed = session->program.shared->unfollowed;

    while (scout_wait(&session->scout, SCOUT_READY, POLL_MILLISECONDS) != SCOUT_SETTLED) {
        if (clock_now() - since > (signals_stop_wanted() ? HURRIED_SETTLE : PATIENT_SETTLE)) {
            notices_post(notices,
                         &(struct blind){0, 0, end - 1, end, "",
                                         "the trace ended while files were being attached"});
            break;
        }
    }
    if (unfollowed && session->target.kind != TARGET_ALL)
        notices_post(notices, &(struct blind){0, 0, 0, end, "",
                                              "some children were past the cap on processes"});
    notices_deliver(notices, session->drain.builder, end);
}

static bool finish(struct session *session, const char *reason)
{
    volatile struct shared *shared = session->program.shared;
    struct builder *builder = session->drain.builder;
    uint64_t now = clock_now();
    uint64_t end = shared->until = now < shared->until ? now : shared->until;

    log_status(NULL);
    scout_cancel(&session->scout);
    notices_deliver(&session->scout.coverage.notices, builder, 0);
    scheduler_deliver(&session->scheduler, builder);
    drain_rest(&session->drain);
    if (session->drain.stopped) {
        /* The trace ends where the files do. */
        end = builder_totals(builder)->end;
        reason = room_stop_reason(session->room);
    }
    scheduler_finish(&session->scheduler, builder, end);
    collect_last_notices(session, end);
    advise_unfired(&session->scout.coverage.book, builder);
    if (session->drain.fast && !fast_markers(session->drain.fast) &&
        builder_totals(builder)->events > ENOUGH_FOR_FAST)
        describe_options(session, true);

    const struct mode *mode = session->mode;
    struct live live = live_view(session, end, end);
    if (mode && mode->stop)
        mode->stop(mode->state, &live);
    int error = builder_finish(builder, end, reason);
    if (error)
        log_error("cannot finish the trace: %s", strerror(-error));
    bool written = outputs_close(&session->outputs);
    written &= !mode || mode->finish(mode->state, &live);
    console_end(&session->console, builder_totals(builder));
    outputs_explain_room(&session->outputs, session->room);
    session->outputs.count = 0;
    return written && !error;
}

static void clean_up(struct session *session)
{
    if (session->program.shared)
        session->program.shared->until = 0;
    outputs_close(&session->outputs);
    console_flush(&session->console);
    signals_calm();
    scout_join(&session->scout);
    builder_free(session->drain.builder);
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
    if (obstacle) {
        log_error("%s", obstacle);
        return false;
    }
    /* Helpers and the command are forked first, so that they inherit none of what follows. */
    if (!open_outputs_and_launch(session, status))
        return false;
    signals_catch(session->target.kind == TARGET_COMMAND);
    return load(session) && await_probes(session) && begin(session, status) &&
           finish(session, trace(session));
}

int session_run(struct options *options, const struct mode *mode)
{
    struct session session = {
        .options = options, .mode = mode, .target = options->target, .launch = LAUNCH_INIT};
    bool is_launch = session.target.kind == TARGET_COMMAND;
    int failure = is_launch ? EXIT_TRACING_FAILED : EXIT_FAILURE;
    bool traced = run(&session, &failure);
    bool command_runs_on = session.program.shared && session.program.shared->targets > 0;

    clean_up(&session);
    launch_tend(&session.launch);
    if (traced && is_launch && command_runs_on && !session.launch.exited)
        log_info("Detached; waiting for the command to exit.");
    launch_finish(&session.launch);
    if (WIFSIGNALED(session.launch.wait_status) && !session.console.told_of_death)
        log_warn("the command %s", wait_status_describe(session.launch.wait_status).text);
    return traced ? session.launch.status : failure;
}
