#include "loader/attach/attacher.h"

#include "lib/base/units.h"
#include "loader/attach/membership.h"
#include "loader/bpf/features.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/probes/registry.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define POLL_MILLISECONDS 100
#define UPGRADE_POLL_MILLISECONDS 5
#define SELECTED_POLL_MILLISECONDS 1000 /* with selectors, all that is urgent has a descriptor */

/* Whether a trace is worth starting, once all that is present has its probes. */

/* Under -a or selectors, the processes so far may be the wrong ones. */
static bool check_rules(struct coverage *coverage, bool is_final)
{
    if (coverage->target->kind == TARGET_ALL)
        return true;
    if (coverage->target->selectors)
        return !coverage->registry.refused;
    return !coverage->registry.refused &&
           diagnose_unknown_probes(&coverage->registry, LEVEL_ERROR, is_final);
}

/* Says why not, or what it will wait for. */
static bool is_worth_starting(struct coverage *coverage)
{
    const struct target *target = coverage->target;
    bool is_final = target_is_narrow(target) || target->kind == TARGET_FILE;

    if (coverage->unreadable) {
        log_line(target->kind == TARGET_PIDS ? LEVEL_ERROR : LEVEL_WARN,
                 "may not read the mappings of %zu process%s; use sudo, or add CAP_SYS_PTRACE",
                 coverage->unreadable, coverage->unreadable == 1 ? "" : "es");
        if (target->kind == TARGET_PIDS)
            return false;
    }
    if (!check_rules(coverage, is_final))
        return false;
    if (coverage->armed)
        return true;
    if (coverage->error)
        return log_failure("no probe could be attached: %s", diagnose(coverage->error));
    if (is_final && *coverage->unread)
        log_error("nothing to trace, since %s%s", coverage->unread,
                  coverage->is_hazard
                      ? ""
                      : "; if access was denied, use sudo, or add CAP_DAC_READ_SEARCH");
    else if (is_final)
        target_explain_no_markers(target, coverage->modules.finder.met_32_bit);
    else if (target->kind != TARGET_COMMAND &&
             (!target->selectors || coverage->program->shared->targets))
        log_info("No markers so far; waiting for a process or a library that has some.");
    if (target->kind != TARGET_COMMAND)
        suggest_presets(&coverage->registry);
    return !is_final;
}

static void enter_phase(struct attacher *attacher, enum attacher_phase phase)
{
    attacher->phase = phase;
    eventfd_write(attacher->progress, 1);
}

static void serve_gate(struct attacher *attacher)
{
    for (int fd; attacher->gate->socket >= 0 && (fd = gate_next(attacher->gate)) >= 0;) {
        struct string path = link_target(fd_path(fd).text);

        overwrite_poll(&attacher->coverage);
        if (*path.text)
            coverage_add_file(&attacher->coverage, fd_path(fd).text, path.text);
        close(fd); /* First, or the command would be refused a lease on it. */
        gate_release(attacher->gate);
    }
}

static bool is_over(const struct attacher *attacher)
{
    return attacher->cancelled ||
           (attacher->coverage.start && clock_now() > attacher->coverage.program->shared->until);
}

static void report_unwatched(struct attacher *attacher, int error, uint64_t since)
{
    log_warn("cannot watch for new processes and libraries: %s; %s", strerror(-error),
             diagnose(error));
    notices_post(&attacher->coverage.notices, 0, 0, since, TO_THE_END, "",
                 "files mapped later were not watched for");
}

static void note_leader_exit(void *context, pid_t pid, uint64_t time)
{
    struct coverage *coverage = context;

    exits_note_leader(coverage->program, pid, time);
}

static void read_watch(struct attacher *attacher)
{
    static const struct watch_visitors visitors = {coverage_add_mapping, hot_cover_child,
                                                   note_leader_exit};
    struct coverage *coverage = &attacher->coverage;
    uint64_t since = attacher->watch_read_at;

    attacher->watch_read_at = clock_now();
    enum watch_result result =
        watch_read(&attacher->watch, coverage->program->shared->cpu_changes, &visitors, coverage);
    if (result == WATCH_FAILED_CPU)
        report_unwatched(attacher, -errno, since);
    if (result != WATCH_WHOLE)
        coverage_rescan(coverage, since,
                        result == WATCH_OVERFLOWED
                            ? "the tracer fell behind the kernel's records of mapped files"
                            : "a CPU came online, and was not yet watched");
    attacher->covered_until = attacher->watch_read_at;
}

static void keep_watch(struct attacher *attacher)
{
    struct coverage *coverage = &attacher->coverage;
    struct exit_sweep sweep = {0};
    bool selects = coverage->target->selectors;

    for (bool over = false; !over;) {
        struct pollfd sources[] = {{attacher->wake, POLLIN, 0},
                                   {coverage->modules.inotify, POLLIN, 0},
                                   {coverage->modules.lease_signals, POLLIN, 0},
                                   {coverage->file.inotify, POLLIN, 0},
                                   {attacher->gate->socket, POLLIN, 0},
                                   {attacher->watch.epoll, POLLIN, 0},
                                   {selects ? coverage->program->joins : -1, POLLIN, 0}};

        poll(sources, COUNT_OF(sources),
             coverage->upgrades.awaits_until ? UPGRADE_POLL_MILLISECONDS
             : selects                       ? SELECTED_POLL_MILLISECONDS
                                             : POLL_MILLISECONDS);
        if (sources[0].revents)
            eventfd_read(attacher->wake, &(eventfd_t){0});
        over = is_over(attacher);
        hazards_poll(coverage, over);
        overwrite_poll(coverage);
        serve_gate(attacher);
        if (file_watch_is_due(&coverage->file))
            coverage_follow_path(coverage);
        joins_poll(coverage);
        read_watch(attacher);
        coverage_check_leaders(coverage);
        exits_sweep(&sweep, coverage->program);
        hot_poll(coverage, over);
        if (!over)
            upgrades_poll(coverage, attacher->watch_read_at);
    }
}

/* The watch comes first, so that no mapping falls between it and the scan. */
static void open_watch(struct attacher *attacher)
{
    int error = watch_open(&attacher->watch);

    if (!error)
        return;
    watch_close(&attacher->watch);
    report_unwatched(attacher, error, 0);
}

static void *run(void *argument)
{
    struct attacher *attacher = argument;
    const struct program *program = attacher->coverage.program;

    open_watch(attacher);
    if (coverage_begin(&attacher->coverage) && is_worth_starting(&attacher->coverage)) {
        enter_phase(attacher, ATTACHER_READY);
        if (!program->shared->follow)
            attacher->coverage.untraced_children = family_count_outsiders(program);
        keep_watch(attacher);
    }
    enter_phase(attacher, ATTACHER_SETTLED);
    close_fd(&attacher->gate->socket);
    coverage_end(&attacher->coverage);
    watch_close(&attacher->watch);
    return NULL;
}

int attacher_start(struct attacher *attacher, const struct target *target,
                   const struct program *program, struct gate *gate)
{
    *attacher = (struct attacher){
        .coverage = {.target = target, .program = program, .registry = {.rules = target->rules}},
        .gate = gate,
        .wake = eventfd(0, EFD_CLOEXEC),
        .progress = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    int error = attacher->wake < 0 || attacher->progress < 0
                    ? -errno
                    : thread_start(&attacher->thread, run, attacher);
    attacher->running = !error;
    return error;
}

enum attacher_phase attacher_wait(struct attacher *attacher, enum attacher_phase phase,
                                  int milliseconds)
{
    eventfd_t count;

    eventfd_read(attacher->progress, &count);
    if (attacher->phase <= phase)
        poll(&(struct pollfd){attacher->progress, POLLIN, 0}, 1, milliseconds);
    return attacher->phase;
}

void attacher_wake(struct attacher *attacher)
{
    eventfd_write(attacher->wake, 1);
}

void attacher_cancel(struct attacher *attacher)
{
    attacher->cancelled = true;
    attacher_wake(attacher);
}

void attacher_join(struct attacher *attacher)
{
    if (!attacher->running)
        return;
    attacher_cancel(attacher);
    pthread_join(attacher->thread, NULL);
    notices_deliver(&attacher->coverage.notices, NULL, TO_THE_END);
    registry_free(&attacher->coverage.registry);
    close_fd(&attacher->wake);
    close_fd(&attacher->progress);
    attacher->running = false;
}
