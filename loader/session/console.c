#include "loader/session/console.h"

#include "lib/base/units.h"
#include "lib/formats/common/plain.h"
#include "lib/formats/text/summary.h"
#include "loader/os/log.h"
#include "loader/os/system.h"
#include "loader/output/spool.h"
#include "loader/probes/registry.h"
#include "loader/sources/fast/fast.h"

#include <bpf/bpf.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MIN_ADVISED_OVERHEAD MILLISECOND
#define MAX_NAMED_BYSTANDERS 8

static void spool_message(void *spool, const char *text)
{
    spool_add(spool, text_of(text));
}

/* A terminal that is stopped with Ctrl-S, or a pipe to a pager, must not hold up the drain. */
static void spool_messages(struct console *console)
{
    console->messages = console->shares_terminal ? NULL : spool_new(STDERR_FILENO);
    if (console->messages)
        log_set_writer((struct log_writer){spool_message, console->messages});
}

void console_flush(struct console *console)
{
    log_set_writer((struct log_writer){0});
    if (console->messages)
        spool_finish(console->messages, false);
    console->messages = NULL;
}

void console_begin(struct console *console, uint64_t duration)
{
    const struct target *target = console->coverage->target;
    bool is_launch = target->kind == TARGET_COMMAND;
    char ending[64] = "";

    if (duration)
        snprintf(ending, sizeof ending, " for %s", format_time(duration).text);
    else if (!is_launch)
        snprintf(ending, sizeof ending, "; press Ctrl-C to stop");
    if (!is_launch)
        spool_messages(console);
    /* Even -q keeps this line where a script may be waiting for it. */
    if (log_enabled(LEVEL_INFO) || !is_launch)
        log_always("Tracing %s%s%s.", target->kind == TARGET_FILE ? "processes that map " : "",
                   target_describe(target).text, ending);
    /* That line comes before a launched command's output, and the command waits for it. */
    if (is_launch)
        spool_messages(console);
    /* A launched command has the terminal to itself. */
    console->has_status_line =
        !is_launch && !console->shares_terminal && outputs_leave_status_line(console->outputs);
    console->last_time = clock_now();
}

static void show_status(struct console *console, const struct pipeline *pipeline)
{
    const struct totals *totals = pipeline_totals(pipeline);
    uint64_t events = pipeline_markers(pipeline);
    uint64_t now = clock_now();
    double seconds = (double)(now - console->last_time + 1) / SECOND;
    uint64_t rate = (uint64_t)((double)(events - console->last_events) / seconds);
    struct winsize window = {0};
    char line[128];

    size_t size = (size_t)snprintf(line, sizeof line, "%.1f s  %s events/s  %s lost",
                                   (double)(now - totals->start) / SECOND, format_count(rate).text,
                                   format_count(console->program->shared->lost).text);
    if (console->outputs->count && size < sizeof line)
        snprintf(line + size, sizeof line - size, "  %s written",
                 format_size(outputs_size(console->outputs)).text);
    /* A line that wraps cannot be erased. */
    if (!ioctl(STDERR_FILENO, TIOCGWINSZ, &window) && window.ws_col && window.ws_col <= sizeof line)
        line[window.ws_col - 1] = 0;
    log_status(line);
    console->last_time = now;
    console->last_events = events;
}

static bool is_new_bystander(struct console *console, uint32_t pid)
{
    for (size_t i = 0; i < console->bystander_count; i++) {
        if (console->bystanders[i] == pid)
            return false;
    }
    if (console->bystander_count == MAX_BYSTANDERS)
        return false;
    console->bystanders[console->bystander_count++] = pid;
    return true;
}

static void name_bystanders(struct console *console)
{
    int map = console->program->bystanders;
    struct bystander bystander;
    uint32_t pid;

    if (console->bystander_count > MAX_NAMED_BYSTANDERS)
        return;
    for (void *key = NULL; bpf_map_get_next_key(map, key, &pid) == 0; key = &pid) {
        if (bpf_map_lookup_elem(map, &pid, &bystander) || !is_new_bystander(console, pid))
            continue;
        if (console->bystander_count == MAX_NAMED_BYSTANDERS + 1)
            log_warn("more untraced processes are slowed as well");
        else if (console->bystander_count <= MAX_NAMED_BYSTANDERS && pid)
            log_warn("pid %" PRIu32
                     " (%.16s) is not traced, but runs a traced file, so its markers "
                     "are slowed too; plain -p spares other processes",
                     pid, bystander.name);
        else if (console->bystander_count <= MAX_NAMED_BYSTANDERS)
            log_warn("processes outside this PID namespace, such as %.16s, run a traced file, so "
                     "their markers are slowed too",
                     bystander.name);
    }
}

static bool has_functions(const struct console *console)
{
    const struct rules *rules = console->coverage->registry.rules;

    return rules && rules->functions;
}

/* It stamps only the markers of tracebpf.h, and cannot read what --memory needs. */
static bool would_fast_help(const struct console *console, uint16_t module)
{
    return !console->fast && !console->program->settings.memory &&
           console->coverage->modules.has_fast_sites[module % MAX_MODULES];
}

static void warn_of_load(struct console *console)
{
    const struct load_record *worst = &console->load->worst;
    bool is_usdt = worst->usdt_hits > worst->hits / 2;
    /* Those functions are about to be given up, with a warning of their own. */
    bool is_over_limit = has_functions(console) && console->load->max_percent > 0 &&
                         load_exceeds(worst, console->load->max_percent);

    if (console->warned_of_cost || !worst->hits ||
        (is_usdt ? is_over_limit : fast_markers(console->fast) != 0))
        return;
    log_warn("%s cost thread %" PRIu32 " of pid %" PRIu32 " an estimated %" PRIu32
             "%% of its CPU time (%s a second, about %s each), which slows it and inflates its "
             "spans; %s%s",
             is_usdt ? "probes" : "markers", worst->tid, worst->pid, load_percent(worst),
             format_count(worst->hits * SECOND / later(worst->elapsed, 1)).text,
             format_time(worst->overhead / later(worst->hits, 1)).text,
             !is_usdt                 ? "take them out of its hottest loop"
             : has_functions(console) ? "leave the busiest functions out of --function"
                                      : "leave the busiest out of --span or --preset",
             !is_usdt && would_fast_help(console, worst->head.module) ? ", or use --fast" : "");
    console->warned_of_cost = true;
}

/* A thread can be idle on the whole, and still have spans that are mostly overhead. */
static void find_inflated(struct console *console, const struct report *report)
{
    const struct row *worst = NULL;

    for (size_t i = 0; i < report->row_count; i++) {
        const struct row *row = report->rows[i];

        /* Only markers of today's header have a location. */
        if (row->location.size && row->overhead >= MIN_ADVISED_OVERHEAD &&
            row_has_overhead(report, row) && (!worst || row->overhead > worst->overhead))
            worst = row;
    }
    if (worst && !console->fast && !console->program->settings.memory)
        console->advice = string_format(
            "markers make up an estimated %" PRIu64 "%% of the time of %s; use --fast",
            100 * worst->overhead / later(worst->total, 1), title_of_label(worst->label).text);
}

static void warn_of_problems(struct console *console)
{
    const volatile struct shared *shared = console->program->shared;

    if (!console->warned_of_forks && !shared->follow &&
        (shared->forks || console->coverage->untraced_children)) {
        log_warn("the target has child processes, which are not traced; add -f to follow them");
        console->warned_of_forks = true;
    }
    warn_of_load(console);
    if (!console->warned_of_loss && shared->lost > shared->untracked) {
        log_warn(
            "the ring of %s filled up, and events were lost; raise --buffer-size, write only a "
            ".tbpf capture, or fire fewer markers",
            format_size(console->program->ring_size).text);
        console->warned_of_loss = true;
    }
    name_bystanders(console);
}

void console_update(struct console *console, const struct pipeline *pipeline)
{
    warn_of_problems(console);
    if (console->has_status_line)
        show_status(console, pipeline);
}

static void on_finish(void *state, const struct report *report)
{
    struct console *console = state;
    const struct target *target = console->coverage->target;
    bool is_repeat = outputs_print(console->outputs, &summary_format);

    find_inflated(console, report);
    console->unknown_key = report->unknown_key;
    console->has_conditions = report->filter->where.count;
    output_init(&console->summary, STDERR_FILENO, false);
    if (log_enabled(LEVEL_INFO) && !is_repeat) {
        output_string(&console->summary, "\n");
        summary_write(&console->summary, report, SUMMARY_ROWS);
    } else if (log_enabled(LEVEL_WARN)) {
        if (!is_repeat)
            summary_write_deaths(&console->summary, report, true);
        summary_write_caveats(&console->summary, report);
    }
    for (size_t i = 0; target->kind == TARGET_COMMAND && i < report->deaths.listed_count; i++)
        console->reported_death |= report->deaths.listed[i].pid == (uint32_t)target->pids[0];
}

static void on_deadlock(void *state, const struct deadlocked *thread)
{
    const struct console *console = state;
    const struct deadlock_event *seen = &thread->last;

    if (!console->shares_terminal && seen->tid == seen->first_tid)
        log_warn("deadlock: thread %" PRIu32 " (%s) of pid %" PRIu32
                 " is in a cycle of waits; the summary will have each thread's stack",
                 seen->tid, printable(seen->name).text, seen->pid);
}

struct sink console_sink(struct console *console)
{
    static const struct sink_ops ops = {.finish = on_finish, .deadlock = on_deadlock};

    return (struct sink){&ops, console};
}

static void explain_silence(const struct console *console, const struct totals *totals)
{
    const struct target *target = console->coverage->target;

    if (totals->events && *console->unknown_key.text)
        log_warn("%s", console->unknown_key.text);
    else if (totals->events && totals->spans == 0 && console->has_conditions)
        log_warn(NO_MATCH);
    else if (totals->events && totals->filtered >= totals->events && totals->spans == 0)
        log_warn("every event was left out; check --only and --exclude%s",
                 console->program->shared->start_paused
                     ? ", and that the program reaches TRACEBPF_RESUME()"
                     : "");
    if (totals->events || totals->lost || (has_functions(console) && !console->coverage->armed))
        return;
    if (console->coverage->is_hazard)
        log_warn("no events: %s", console->coverage->unread);
    else if (console->coverage->armed == 0 && console->coverage->modules.finder.met_32_bit)
        log_warn("no events: 32-bit code cannot be traced, and the rest has no markers");
    else if (console->coverage->armed == 0 && target->selectors &&
             !console->program->shared->serial)
        log_warn("no events: no process matched; check the spelling, and that the service runs");
    else if (console->coverage->armed == 0)
        log_warn("no events: no markers were found in what ran; add them with #include "
                 "<tracebpf.h>, and check the binary with `tracebpf list FILE`, or trace functions "
                 "with --function GLOB");
    else if (target->kind == TARGET_FILE || target->kind == TARGET_ALL)
        log_warn("no events: no instrumented process reached a marker; run one while tracing");
    else
        log_warn("no events: the target was idle or stuck, or did not reach a marker; trace for "
                 "longer, and "
                 "while it has work to do");
}

void console_end(struct console *console, const struct totals *totals)
{
    const volatile struct shared *shared = console->program->shared;

    console_flush(console);
    output_finish(&console->summary);
    warn_of_problems(console);
    if (*console->advice.text && !console->warned_of_cost)
        log_warn("%s", console->advice.text);
    if (shared->untracked)
        log_warn("%s of the lost events came from threads or processes past the cap of %d and %d; "
                 "trace fewer at a time",
                 format_count(shared->untracked).text, MAX_THREADS, MAX_PROCESSES);
    if (console->fast && totals->events)
        log_info("%s of %s events were stamped in the process, and the rest by the kernel.",
                 format_count(earlier(fast_markers(console->fast), totals->events)).text,
                 format_count(totals->events).text);
    explain_silence(console, totals);
    diagnose_unknown_probes(&console->coverage->registry, LEVEL_WARN, true);
    if (!console->coverage->armed && console->coverage->target->kind == TARGET_COMMAND)
        suggest_presets(&console->coverage->registry);
    outputs_list(console->outputs);
}
