/* tracebpf top: a live table, on a full screen or as plain intervals. */
#include "lib/base/units.h"
#include "loader/cli/commands.h"
#include "loader/cli/terminal.h"
#include "loader/os/log.h"
#include "loader/session/session.h"

#include <errno.h>
#include <signal.h>
#include <sys/param.h>
#include <unistd.h>

#define DEFAULT_INTERVAL SECOND
#define KEYS_HELP "q quit   < > sort   r reverse   p names or processes   space "

struct top {
    struct board board;
    struct sheet sheet;
    struct sheet unseen; /* takes the intervals while the screen is held */
    struct view view;
    uint64_t interval, next_turn;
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
    const char *message = terminal_message();

    top->row = 0;
    top->view.height = rows > 3 ? rows - 1 - (*message != 0) : rows;
    if (top->sheet.end)
        view_draw(&top->view, &top->sheet, show_on_screen, top);
    else
        terminal_line(0, "Waiting for the first interval.", false);
    if (rows > 3) {
        if (*message)
            terminal_line(rows - 2, message, false);
        terminal_line(rows - 1, top->is_held ? KEYS_HELP "go on (held)" : KEYS_HELP "hold", false);
    }
    terminal_end_frame();
}

static void show_plain(void *context, const char *line, bool is_heading)
{
    (void)is_heading;
    output_printf(context, "%s\n", line);
    output_boundary(context);
}

static void print(struct top *top)
{
    view_draw(&top->view, &top->sheet, show_plain, &top->plain);
    output_string(&top->plain, "\n");
    output_flush(&top->plain);
}

static void obey(struct top *top, int key)
{
    struct view *view = &top->view;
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

static void turn(struct top *top, const struct live *live)
{
    if (!board_turn(&top->board, live->now, live->settled, live->lost,
                    top->is_held ? &top->unseen : &top->sheet))
        log_warn("out of memory, so an interval is not shown");
    /* On the beat, unless that would make the next interval a sliver. */
    top->next_turn += top->interval;
    if (top->next_turn < live->now + top->interval / 2)
        top->next_turn = live->now + top->interval;
}

static void start(void *state, const struct live *live)
{
    struct top *top = state;

    top->board.builder = live->builder;
    top->next_turn = live->now + top->interval;
    if (top->has_screen)
        terminal_open();
}

static const char *tend(void *state, const struct live *live)
{
    struct top *top = state;
    bool is_due = live->now >= top->next_turn;

    if (is_due)
        turn(top, live);
    if (!top->has_screen) {
        if (is_due)
            print(top);
        return top->plain.error ? "write-error" : NULL;
    }
    bool is_stale = terminal_tend();
    for (int key; (key = terminal_key()); is_stale = true)
        obey(top, key);
    if (is_stale || (is_due && !top->is_held))
        draw(top);
    return NULL;
}

/* Before the builder finishes, which would close the spans that are open. */
static void stop(void *state, const struct live *live)
{
    struct top *top = state;

    if (top->has_screen) {
        terminal_close();
        return;
    }
    bool has_news = top->board.events_before != builder_totals(live->builder)->events ||
                    top->board.lost_before != live->lost;
    if (top->sheet.end && !has_news && live->now + top->interval / 2 < top->next_turn)
        return;
    turn(top, live);
    print(top);
}

static bool finish(void *state, const struct live *live)
{
    int error = ((struct top *)state)->plain.error;

    (void)live;
    /* A reader such as head has had all that it wants. */
    if (error && error != EPIPE)
        log_error("cannot write standard output: %s; redirect it elsewhere", strerror(error));
    return !error || error == EPIPE;
}

static bool check_outputs(const struct options *options)
{
    for (size_t i = 0; i < options->output_count; i++) {
        const struct destination *output = &options->outputs[i];

        if (destination_is_stdout(output) && format_grows(output->format)) {
            log_error(
                "the table takes standard output, so the %s output cannot; name a file with -o",
                output->format->name);
            return false;
        }
    }
    return true;
}

static int run_command(struct options *options)
{
    if (!check_outputs(options))
        return EXIT_USAGE;
    struct top top = {.view = options->top.view,
                      .interval = options->top.interval ? options->top.interval : DEFAULT_INTERVAL,
                      .has_screen = terminal_claim()};
    struct mode mode = {.state = &top,
                        .sink = board_sink(&top.board),
                        .takes_terminal = true,
                        .start = start,
                        .tend = tend,
                        .stop = stop,
                        .finish = finish};

    output_init(&top.plain, STDOUT_FILENO, false);
    int status = session_run(options, &mode);
    output_finish(&top.plain);
    board_free(&top.board);
    sheet_free(&top.sheet);
    sheet_free(&top.unseen);
    return status;
}

const struct command top_command = {
    .name = "top",
    .takes = TAKES_PROCESSES | TAKES_RECORDING | TAKES_OUTPUTS | TAKES_TOP,
    .run = run_command,
    .usage =
        "  sudo tracebpf top [OPTION...] TARGET            a live table, of any of those targets",
};
