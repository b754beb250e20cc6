/* Usage: untidy SCENE. Code that skips markers, or pairs them in ways that only look wrong. */
#include "truth.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noinline))

APART static void handle(int fails, int is_slow)
{
    struct truth request;

    OPEN(request, "request"); /* early return */
    if (fails)
        return;
    if (is_slow)
        usleep(300000);
    CLOSE(request, "request");
}

static void early_return(void)
{
    SCOPED("main", 0, for (int i = 0; i < 3000; i++) handle(i % 10 == 0, 0));
}

/* The leaked spans are older than the limit of any trigger that the slow one exceeds. */
static void early_return_then_slow(void)
{
    for (int i = 0; i < 3000; i++)
        handle(i % 10 == 0, i == 2901);
}

static void skipped_end(void)
{
    struct truth serve, request, parse;

    OPEN(serve, "serve");
    for (int i = 0; i < 20; i++) {
        OPEN(request, "request");
        OPEN(parse, "parse"); /* skipped end */
        if (i % 10 == 3)
            goto out;
        CLOSE(parse, "parse");
    out:
        CLOSE(request, "request");
    }
    CLOSE(serve, "serve");
}

APART static void open_for_caller(struct truth *truth)
{
    OPEN(*truth, "helped");
}

static void helper(void)
{
    struct truth outer, helped;

    for (int i = 0; i < 20; i++) {
        OPEN(outer, "outer");
        open_for_caller(&helped);
        CLOSE(helped, "helped");
        CLOSE(outer, "outer");
    }
}

APART static void push(const char *name)
{
    TRACEBPF_BEGIN(name);
}

APART static void pop(void)
{
    TRACEBPF_END();
}

static struct truth wrapped;

/* Its last call is a tail call, so that end has the frame of the caller's own. */
APART static void wrap(int fails)
{
    wrapped.before = now();
    push("wrapped");
    wrapped.inside = now();
    work();
    wrapped.last = now();
    if (!fails)
        pop();
}

static void wrap_all(int failing)
{
    for (int i = 0; i < 7; i++) {
        struct truth outer = {now(), 0, 0};

        push("outer");
        outer.inside = now();
        work();
        if (i < 6)
            wrap(i == failing);
        if (i < 6 && i != failing)
            tell("wrapped", -1, &wrapped);
        push("sibling");
        pop();
        work();
        outer.last = now();
        pop();
        if (i != failing)
            tell("outer", -1, &outer);
    }
}

static void wrappers(void)
{
    wrap_all(-1);
}

static void wrappers_leak(void)
{
    wrap_all(3);
}

static void loop_opens(void)
{
    struct truth levels[20];

    for (int round = 0; round < 3; round++) {
        for (volatile int i = 0; i < 20; i++)
            OPEN(levels[i], "level");
        for (volatile int i = 20; i--;)
            CLOSE(levels[i], "level");
    }
}

/* Its begins and ends are not one to one in the source. */
APART static void branch(int number)
{
    struct truth request, step;

    OPEN(request, "request");
    if (number == 4) {
        CLOSE(request, "request");
        return;
    }
    if (number % 2)
        OPEN(step, "read");
    else
        OPEN(step, "write");
    if (number != 5)
        CLOSE(step, number % 2 ? "read" : "write");
    CLOSE(request, "request");
}

static void branches(void)
{
    for (int i = 0; i < 10; i++)
        branch(i);
}

static jmp_buf recovery;

APART static void fail_inside_scope(int fails)
{
    SCOPED("attempt", 0, if (fails) longjmp(recovery, 1));
}

static void long_jump(void)
{
    struct truth plain;

    OPEN(plain, "plain");
    if (!setjmp(recovery))
        fail_inside_scope(1);
    CLOSE(plain, "plain");
    for (volatile int i = 0; i < 10; i++)
        SCOPED("request", i, if (!setjmp(recovery)) fail_inside_scope(i % 5 == 1));
}

#ifndef __clang__ /* which refuses it */
APART static void soil_stack(void)
{
    volatile char leftovers[512];

    for (size_t i = 0; i < sizeof leftovers; i++)
        leftovers[i] = 'B';
}

APART static void load(int fails)
{
    if (fails)
        goto out;
    TRACEBPF_SCOPE("parse");
    work();
out:
    work();
}

static void goto_past_scope(void)
{
    for (int i = 0; i < 12; i++)
        SCOPED("request", i, if (i >= 6) soil_stack(); load(i % 2));
}
#endif

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {
        {"early_return", early_return},
        {"early_return_then_slow", early_return_then_slow},
        {"skipped_end", skipped_end},
        {"branches", branches},
        {"wrappers", wrappers},
        {"wrappers_leak", wrappers_leak},
        {"helper", helper},
        {"loop_opens", loop_opens},
        {"long_jump", long_jump},
#ifndef __clang__
        {"goto_past_scope", goto_past_scope},
#endif
    };

    warm_up();
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++) {
        if (argc == 2 && strcmp(argv[1], scenes[i].name) == 0) {
            scenes[i].play();
            return 0;
        }
    }
    return 2;
}
