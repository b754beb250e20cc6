#include "loader/cli/terminal.h"

#include "lib/base/output.h"
#include "lib/base/units.h"
#include "loader/os/log.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <termios.h>
#include <unistd.h>

/* The alternate screen, with no cursor, and with long lines clipped. */
#define ENTER "\033[?1049h\033[?25l\033[?7l\033[2J"
#define LEAVE "\033[m\033[?7h\033[?25h\033[?1049l"

#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80

/* Signal handlers need it, so there is only one. */
static struct {
    bool is_open;
    volatile sig_atomic_t is_entered, is_stale, wants_suspend;
    struct termios modes;
    int keyboard;
    atomic_size_t held; /* bytes of messages */
    struct output frame;
    size_t rows, columns, next_row;
    char keys[64];
    size_t key_count;
    char messages[MIB];
} terminal;

static bool is_in_foreground(void)
{
    pid_t group = tcgetpgrp(STDOUT_FILENO);

    return group < 0 || group == getpgrp();
}

bool terminal_claim(void)
{
    const char *kind = getenv("TERM");

    if (!isatty(STDOUT_FILENO) || (kind && strcmp(kind, "dumb") == 0) || !is_in_foreground())
        return false;
    int nothing = isatty(STDIN_FILENO) ? open("/dev/null", O_RDONLY | O_CLOEXEC) : -1;
    terminal.keyboard = nothing < 0 ? -1 : fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (nothing >= 0)
        dup2(nothing, STDIN_FILENO);
    close_fd(&nothing);
    return true;
}

/* The count rises last, since drawing and the signal handlers read without the log's lock. */
static void hold_message(UNUSED void *context, const char *text)
{
    size_t size = MIN(strlen(text), sizeof terminal.messages - terminal.held);

    memcpy(terminal.messages + terminal.held, text, size);
    terminal.held += size;
}

/* Safe in a signal handler, if the process is about to die. */
static void leave(bool is_dying)
{
    if (!terminal.is_entered)
        return;
    terminal.is_entered = false;
    (void)!TEMP_FAILURE_RETRY(write(STDOUT_FILENO, LEAVE, strlen(LEAVE)));
    if (is_in_foreground())
        tcsetattr(STDOUT_FILENO, TCSANOW, &terminal.modes);
    if (!is_dying)
        log_set_writer((struct log_writer){0});
    output_write_all(STDERR_FILENO, terminal.messages, atomic_exchange(&terminal.held, 0));
}

static void take_over(void)
{
    struct termios modes = terminal.modes;

    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_iflag &= ~(tcflag_t)IXON; /* Ctrl-S would stall the drain */
    modes.c_cc[VMIN] = modes.c_cc[VTIME] = 0;
    tcsetattr(STDOUT_FILENO, TCSANOW, &modes);
    output_string(&terminal.frame, ENTER);
    output_flush(&terminal.frame);
}

static void enter(void)
{
    if (tcgetattr(STDOUT_FILENO, &terminal.modes))
        return;
    terminal.is_entered = terminal.is_stale = true;
    if (isatty(STDERR_FILENO))
        log_set_writer((struct log_writer){hold_message, NULL});
    take_over();
}

static void on_fatal(int number)
{
    leave(true);
    signal(number, SIG_DFL);
    raise(number);
}

static void on_change(int number)
{
    terminal.is_stale = true;
    if (number == SIGTSTP)
        terminal.wants_suspend = true;
}

/* Only those that nobody else handles or ignores. */
static void catch_signal(int number, void (*handler)(int))
{
    struct sigaction before;

    if (sigaction(number, NULL, &before) == 0 && before.sa_handler == SIG_DFL)
        sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

void terminal_open(void)
{
    static const int fatal[] = {SIGABRT, SIGBUS,  SIGFPE,  SIGILL,  SIGSEGV, SIGSYS, SIGTRAP,
                                SIGUSR1, SIGUSR2, SIGXCPU, SIGPROF, SIGIO,   SIGPWR, SIGVTALRM};

    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        catch_signal(fatal[i], on_fatal);
    catch_signal(SIGWINCH, on_change);
    catch_signal(SIGTSTP, on_change);
    catch_signal(SIGCONT, on_change);
    output_init(&terminal.frame, STDOUT_FILENO, false);
    terminal.is_open = true;
}

void terminal_close(void)
{
    if (!terminal.is_open)
        return;
    terminal.is_open = false;
    leave(false);
    output_finish(&terminal.frame);
    signal(SIGTSTP, SIG_DFL);
}

static void suspend(void)
{
    terminal.wants_suspend = false;
    leave(false);
    signal(SIGTSTP, SIG_DFL);
    raise(SIGTSTP);
    catch_signal(SIGTSTP, on_change);
}

bool terminal_poll(void)
{
    if (terminal.wants_suspend)
        suspend();
    /* After SIGSTOP, a shell may have taken the terminal, or given it back in its own modes. */
    if (terminal.is_entered && terminal.is_stale && !is_in_foreground())
        leave(false);
    else if (terminal.is_entered && terminal.is_stale)
        take_over();
    else if (!terminal.is_entered && is_in_foreground())
        enter();
    bool is_stale = terminal.is_stale;
    terminal.is_stale = false;
    return is_stale;
}

/* Returns how many bytes the escape sequence takes. */
static size_t decode_escape(const char *bytes, size_t count, int *key)
{
    size_t last = 2;

    *key = KEY_OTHER;
    if (count < 3 || (bytes[1] != '[' && bytes[1] != 'O'))
        return 1;
    while (last + 1 < count && bytes[last] < '@')
        last++;
    if (bytes[last] >= 'A' && bytes[last] <= 'D')
        *key = KEY_UP + bytes[last] - 'A';
    else if (last == 3 && bytes[last] == '~' && (bytes[2] == '5' || bytes[2] == '6'))
        *key = bytes[2] == '5' ? KEY_PAGE_UP : KEY_PAGE_DOWN;
    return last + 1;
}

int terminal_key(void)
{
    if (!terminal.key_count && terminal.is_entered &&
        poll(&(struct pollfd){terminal.keyboard, POLLIN, 0}, 1, 0) > 0) {
        ssize_t count = read(terminal.keyboard, terminal.keys, sizeof terminal.keys);
        terminal.key_count = count > 0 ? (size_t)count : 0;
    }
    if (!terminal.key_count)
        return 0;
    int key = (unsigned char)terminal.keys[0];
    size_t size = key == '\033' ? decode_escape(terminal.keys, terminal.key_count, &key) : 1;
    memmove(terminal.keys, terminal.keys + size, terminal.key_count -= size);
    return key ? key : KEY_OTHER;
}

struct string terminal_message(void)
{
    size_t end = terminal.held - (terminal.held > 0);
    const char *newline = memrchr(terminal.messages, '\n', end);
    const char *line = newline ? newline + 1 : terminal.messages;

    return string_format("%.*s", (int)(terminal.messages + end - line), line);
}

size_t terminal_begin_frame(void)
{
    struct winsize size = {0};

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    terminal.rows = !terminal.is_entered ? 0 : size.ws_row ? size.ws_row : DEFAULT_ROWS;
    terminal.columns = size.ws_col ? size.ws_col : DEFAULT_COLUMNS;
    terminal.next_row = 0;
    return terminal.rows;
}

static void clear_up_to(size_t row)
{
    while (terminal.next_row < MIN(row, terminal.rows))
        output_printf(&terminal.frame, "\033[%zuH\033[2K", ++terminal.next_row);
}

void terminal_line(size_t number, const char *line, bool is_inverse)
{
    size_t size = 0;
    size_t characters = 0;

    if (number >= terminal.rows || number < terminal.next_row)
        return;
    while (line[size] && ((line[size] & 0xc0) == 0x80 || characters < terminal.columns))
        characters += (line[size++] & 0xc0) != 0x80;
    clear_up_to(number + 1);
    if (is_inverse)
        output_printf(&terminal.frame, "\033[7m%.*s%*s\033[m", (int)size, line,
                      (int)(terminal.columns - characters), "");
    else
        output_write(&terminal.frame, line, size);
}

void terminal_end_frame(void)
{
    clear_up_to(terminal.rows);
    output_flush(&terminal.frame);
}
