#include "loader/attach/attacher.h"

#include "lib/base/units.h"
#include "loader/attach/exits.h"
#include "loader/attach/family.h"
#include "loader/attach/hot.h"
#include "loader/attach/overwrite.h"
#include "loader/attach/verdict.h"
#include "loader/bpf/diagnosis.h"
#include "loader/os/log.h"
#include "loader/os/system.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define POLL_MILLISECONDS 100

static void enter_phase(struct scout *scout, enum scout_phase phase)
{
    scout->phase = phase;
    eventfd_write(scout->progress, 1);
}

static void serve_gate(struct scout *scout)
{
    for (int fd; scout->gate->socket >= 0 && (fd = gate_next(scout->gate)) >= 0;) {
        char path[PATH_MAX] = "";

        overwrite_tend(&scout->coverage);
        if (readlink(fd_path(fd).text, path, sizeof path - 1) > 0)
            coverage_add_file(&scout->coverage, fd_path(fd).text, path);
        close(fd); /* First, or the command would be refused a lease on it. */
        gate_release(scout->gate);
    }
}

static bool is_over(const struct scout *scout)
{
    return scout->cancelled ||
           (scout->coverage.start && clock_now() > scout->coverage.program->shared->until);
}

static void report_unwatched(struct scout *scout, int error, uint64_t since)
{
    log_warn("cannot watch for new processes and libraries: %s; %s", strerror(-error),
             diagnose(error));
    notices_post(
        &scout->coverage.notices,
        &(struct blind){0, 0, since, TO_THE_END, "", "files mapped later were not watched for"});
}

static void note_leader_exit(void *context, pid_t pid, uint64_t time)
{
    struct coverage *coverage = context;

    exits_note_leader(coverage->program, pid, time);
}

static void read_watch(struct scout *scout)
{
    static const struct watch_visitors visitors = {coverage_add_mapping, hot_cover_child,
                                                   note_leader_exit};
    struct coverage *coverage = &scout->coverage;
    uint64_t since = scout->watch_read_at;

    scout->watch_read_at = clock_now();
    enum watch_result result =
        watch_read(&scout->watch, coverage->program->shared->cpu_changes, &visitors, coverage);
    if (result == WATCH_FAILED_CPU)
        report_unwatched(scout, -errno, since);
    if (result != WATCH_WHOLE)
        coverage_rescan(coverage, since,
                        result == WATCH_OVERFLOWED
                            ? "the tracer fell behind the news of mapped files"
                            : "a CPU came online, and was not yet watched");
}

static void keep_watch(struct scout *scout)
{
    struct coverage *coverage = &scout->coverage;
    struct exit_sweep sweep = {0};

    for (bool over = false; !over;) {
        struct pollfd sources[] = {{scout->wake, POLLIN, 0},
                                   {coverage->modules.inotify, POLLIN, 0},
                                   {coverage->modules.lease_signals, POLLIN, 0},
                                   {coverage->file.inotify, POLLIN, 0},
                                   {scout->gate->socket, POLLIN, 0},
                                   {scout->watch.epoll, POLLIN, 0}};

        poll(sources, COUNT_OF(sources), POLL_MILLISECONDS);
        over = is_over(scout);
        overwrite_tend(coverage);
        serve_gate(scout);
        if (file_watch_is_due(&coverage->file))
            coverage_follow_path(coverage);
        read_watch(scout);
        coverage_check_leaders(coverage);
        exits_sweep(&sweep, coverage->program);
        hot_tend(coverage, over);
    }
}

/* The watch comes first, so that no mapping falls between it and the scan. */
static void open_watch(struct scout *scout)
{
    int error = watch_open(&scout->watch);

    if (!error)
        return;
    watch_close(&scout->watch);
    report_unwatched(scout, error, 0);
}

static void *run(void *argument)
{
    struct scout *scout = argument;
    const struct program *program = scout->coverage.program;

    open_watch(scout);
    if (coverage_begin(&scout->coverage) && verdict_on_start(&scout->coverage)) {
        enter_phase(scout, SCOUT_READY);
        if (!program->shared->follow)
            scout->untraced_children = family_count_outsiders(program);
        keep_watch(scout);
    }
    enter_phase(scout, SCOUT_SETTLED);
    close_fd(&scout->gate->socket);
    coverage_end(&scout->coverage);
    watch_close(&scout->watch);
    return NULL;
}

int scout_start(struct scout *scout, const struct target *target, const struct program *program,
                struct gate *gate)
{
    *scout = (struct scout){
        .coverage = {.target = target, .program = program, .book = {.rules = target->rules}},
        .gate = gate,
        .wake = eventfd(0, EFD_CLOEXEC),
        .progress = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    int error =
        scout->wake < 0 || scout->progress < 0 ? -errno : thread_start(&scout->thread, run, scout);
    scout->running = !error;
    return error;
}

enum scout_phase scout_wait(struct scout *scout, enum scout_phase phase, int milliseconds)
{
    eventfd_t count;

    eventfd_read(scout->progress, &count);
    if (scout->phase <= phase)
        poll(&(struct pollfd){scout->progress, POLLIN, 0}, 1, milliseconds);
    return scout->phase;
}

void scout_cancel(struct scout *scout)
{
    scout->cancelled = true;
    eventfd_write(scout->wake, 1);
}

void scout_join(struct scout *scout)
{
    if (!scout->running)
        return;
    scout_cancel(scout);
    pthread_join(scout->thread, NULL);
    notices_deliver(&scout->coverage.notices, NULL, TO_THE_END);
    book_free(&scout->coverage.book);
    close_fd(&scout->wake);
    close_fd(&scout->progress);
    scout->running = false;
}
