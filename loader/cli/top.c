/* tracebpf top: a live table, on a full screen or as plain intervals. */
#include "lib/base/units.h"
#include "loader/cli/commands.h"
#include "loader/cli/terminal.h"
#include "loader/session/session.h"

#include <errno.h>
#include <signal.h>
#include <sys/param.h>
#include <unistd.h>

#define WHERE_DELAY SECOND /* a span this long is judged by --where before it has ended */
#define KEYS_HELP "q quit   < > sort   r reverse   p names or processes   space "

struct top {
    struct top_mark mark;
    struct top_snapshot shown;
    struct top_snapshot unseen; /* takes the intervals while the screen is held */
    struct top_view view;
    const struct filter *filter;
    uint64_t interval, interval_ends;
    uint64_t delay; /* of the table, behind the program */
    bool has_screen, is_held;
    size_t row;
    struct output plain;
};

static void show_on_screen(void *context, const char *line, bool is_heading)
{
    terminal_line(((struct top *)context)->row++, line, is_heading);
}

static void draw(struct top *top)
{
    size_t rows = terminal_begin_frame();
    struct string message = terminal_message();

    top->row = 0;
    top->view.height = rows > 3 ? rows - 1 - (*message.text != 0) : rows;
    if (top->shown.end.elapsed)
        top_draw(&top->view, &top->shown, show_on_screen, top);
    else
        terminal_line(0, "Waiting for the first interval.", false);
    if (rows > 3) {
        if (*message.text)
            terminal_line(rows - 2, message.text, false);
        terminal_line(rows - 1, top->is_held ? KEYS_HELP "go on (held)" : KEYS_HELP "hold", false);
    }
    terminal_end_frame();
}

static void show_plain(void *context, const char *line, UNUSED bool is_heading)
{
    output_printf(context, "%s\n", line);
    output_boundary(context);
}

static void print(struct top *top)
{
    top_draw(&top->view, &top->shown, show_plain, &top->plain);
    output_string(&top->plain, "\n");
    output_flush(&top->plain);
}

static void handle_key(struct top *top, int key)
{
    struct top_view *view = &top->view;
    size_t step = key == KEY_PAGE_UP || key == KEY_PAGE_DOWN ? view->height / 2 + 1 : 1;

    if (key == 'q' || key == 'Q')
        raise(SIGINT);
    else if (key == '>' || key == KEY_RIGHT)
        view->sort = (view->sort + 1) % COLUMN_COUNT;
    else if (key == '<' || key == KEY_LEFT)
        view->sort = (view->sort + COLUMN_COUNT - 1) % COLUMN_COUNT;
    else if (key == 'r')
        view->reversed = !view->reversed;
    else if (key == 'p' || key == '\t')
        view->by_process = !view->by_process;
    else if (key == ' ')
        top->is_held = !top->is_held;
    else if (key == KEY_DOWN || key == KEY_PAGE_DOWN)
        view->first += step;
    else if (key == KEY_UP || key == KEY_PAGE_UP)
        view->first -= MIN(view->first, step);
}

static void end_interval(struct top *top, const struct live *live)
{
    struct top_snapshot *snapshot = top->is_held ? &top->unseen : &top->shown;

    top_take_snapshot(snapshot, live->pipeline, top->filter, &top->mark, live->now - top->delay,
                      earlier(live->settled, live->now - top->delay), live->lost);
    if (snapshot->lacks_memory)
        log_warn("out of memory, so an interval is not shown in full");
    /* Intervals keep their rhythm, unless the next would be less than half as long. */
    top->interval_ends += top->interval;
    if (top->interval_ends < live->now + top->interval / 2)
        top->interval_ends = live->now + top->interval;
}

static void start(void *state, const struct live *live)
{
    struct top *top = state;

    top->interval_ends = live->now + top->delay + top->interval;
    if (top->has_screen)
        terminal_open();
}

static const char *poll_mode(void *state, const struct live *live)
{
    struct top *top = state;
    bool is_due = live->now >= top->interval_ends;

    pipeline_release(live->pipeline, live->now - top->delay);
    if (is_due)
        end_interval(top, live);
    if (!top->has_screen) {
        if (is_due)
            print(top);
        return top->plain.error ? "write-error" : NULL;
    }
    bool is_stale = terminal_poll();
    for (int key; (key = terminal_key()); is_stale = true)
        handle_key(top, key);
    if (is_stale || (is_due && !top->is_held))
        draw(top);
    return NULL;
}

/* It has keys to read, or a table to print on time. */
static bool is_busy(UNUSED const void *state)
{
    return true;
}

/* Before the pipeline finishes, which would close the spans that are open. */
static void stop(void *state, const struct live *live)
{
    struct top *top = state;

    if (top->has_screen) {
        terminal_close();
        return;
    }
    top->delay = 0;

    bool has_changed =
        top->mark.events != pipeline_totals(live->pipeline)->events || top->mark.lost != live->lost;
    if (top->shown.end.elapsed && !has_changed &&
        live->now + top->interval / 2 < top->interval_ends)
        return;
    end_interval(top, live);
    print(top);
}

static bool finish(void *state, UNUSED const struct live *live)
{
    int error = ((struct top *)state)->plain.error;

    /* A reader such as head has had all that it wants. */
    if (error && error != EPIPE)
        log_error("cannot write standard output: %s; redirect it elsewhere", strerror(error));
    return !error || error == EPIPE;
}

static bool check_outputs(const struct options *options)
{
    for (size_t i = 0; i < options->output_count; i++) {
        const struct destination *output = &options->outputs[i];

        if (destination_is_stdout(output) && format_grows(output->format))
            return log_failure(
                "the table takes standard output, so the %s output cannot; name a file with -o",
                output->format->name);
    }
    return true;
}

static int run_command(struct options *options)
{
    if (!check_outputs(options))
        return EXIT_USAGE;
    struct top top = {.view = options->top.view,
                      .filter = &options->filter,
                      .delay = options->filter.where.count ? WHERE_DELAY : 0,
                      .interval = options->live.interval,
                      .has_screen = terminal_claim()};
    struct mode mode = {.state = &top,
                        .sink = top_sink(),
                        .takes_terminal = true,
                        .where_delay = WAIT_FOR_RELEASE,
                        .start = start,
                        .poll = poll_mode,
                        .is_busy = is_busy,
                        .stop = stop,
                        .finish = finish};

    output_init(&top.plain, STDOUT_FILENO, false);
    int status = session_run(options, &mode);
    output_finish(&top.plain);

    top_free_snapshot(&top.shown);
    top_free_snapshot(&top.unseen);
    return status;
}

const struct command top_command = {
    .name = "top",
    .groups = TAKES_PROCESSES | TAKES_RECORDING | TAKES_OUTPUTS | TAKES_TOP,
    .run = run_command,
    .usage =
        "  sudo tracebpf top [OPTION...] TARGET            a live table, of any of those targets",
};
