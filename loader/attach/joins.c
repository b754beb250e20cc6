/* Starts the kernel's matching of selectors, and covers the processes that it makes targets. */
#include "loader/attach/coverage.h"

#include "loader/attach/membership.h"
#include "loader/attach/selectors.h"
#include "loader/bpf/features.h"
#include "loader/os/log.h"
#include "loader/os/system.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <unistd.h>

#define CHECK_EVERY (500 * MILLISECOND)
#define MAX_SCANS 8

/* The program writes nothing, so a read ends only after the last task, or a million of them. */
static int scan_tasks(const struct joins *joins)
{
    int fd = bpf_iter_create(joins->scan_link);
    ssize_t size = 0;

    if (fd < 0)
        return fd;
    do
        size = read(fd, &(char){0}, 1);
    while (size < 0 && errno == EAGAIN);
    close_fd(&fd);
    return size < 0 ? -errno : 0;
}

/* A child takes after its parent, so one that is forked just ahead of the scan needs another. */
static int scan(struct joins *joins)
{
    for (int i = 0; i < MAX_SCANS; i++) {
        uint64_t before = ring_end(&joins->ring);
        int error = scan_tasks(joins);

        if (error || ring_end(&joins->ring) == before)
            return error;
    }
    return 0;
}

bool joins_start(struct coverage *coverage)
{
    const struct program *program = coverage->program;
    const struct selectors *selectors = coverage->target->selectors;
    struct joins *joins = &coverage->joins;
    int error = ring_open(&joins->ring, program->joins, JOINS_SIZE);

    program->shared->selects_descendants = coverage->target->follow;
    program_request(program, CONTROL_ROOT_CGROUPS, 0);
    for (uint32_t subject = 0; !error && subject < GLOB_SUBJECTS; subject++)
        error = bpf_map_update_elem(program->globs, &subject, &selectors->globs[subject], BPF_ANY);
    joins->scan_link = bpf_link_create(program->scan_selected, 0, BPF_TRACE_ITER, NULL);
    joins->checked_at = clock_now();
    error = error ?: joins->scan_link < 0 ? joins->scan_link : scan(joins);
    if (error)
        return log_failure("cannot look for the processes: %s; %s", strerror(-error),
                           diagnose(error));
    /* The caller's scan of all targets covers these. */
    for (size_t size; ring_next(&joins->ring, ring_end(&joins->ring), &size);)
        continue;
    if (coverage->target->follow)
        family_add_descendants(program);
    selectors_report_absent(selectors);
    return true;
}

static void cover_joined(struct coverage *coverage, pid_t pid, uint64_t time)
{
    struct traced_process state;

    if (!coverage_has(coverage, pid))
        return;
    coverage_scan_process(coverage, pid, time);
    /* One that has called exec since has shown its files to the watch. */
    if (coverage->start && program_was_target(coverage->program, pid, &state) && !state.image &&
        !state.announced)
        notices_post(&coverage->notices, pid, 0, time, state.exited_at, "",
                     "it became a target, and was gone before its files could be read");
}

void joins_poll(struct coverage *coverage)
{
    struct joins *joins = &coverage->joins;
    const struct program *program = coverage->program;
    uint64_t now = clock_now(), since = joins->checked_at;
    const struct join_record *record;
    size_t size;

    if (!coverage->target->selectors)
        return;
    if (now - since >= CHECK_EVERY) {
        uint64_t skipped = program_skipped_renames(program), lost = program->shared->joins_lost;

        joins->checked_at = now;
        if (skipped != joins->skipped)
            scan(joins);
        if (lost != joins->lost)
            coverage_scan(coverage, since);
        joins->skipped = skipped;
        joins->lost = lost;
    }
    for (uint64_t end = ring_end(&joins->ring); (record = ring_next(&joins->ring, end, &size));)
        cover_joined(coverage, (pid_t)record->pid, record->time ?: since);
}

void joins_close(struct joins *joins)
{
    if (joins->ring.size)
        close_fd(&joins->scan_link);
    ring_close(&joins->ring);
}
