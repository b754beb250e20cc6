/* Acts that fire markers. */
#include "puppet.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))

/* Lets a test pass any byte, as %XX. */
static char *unescape(char *text)
{
    char *to = text;

    for (const char *from = text; from && *from; from++) {
        *to = *from;
        if (*from == '%') {
            *to = (char)strtol((char[]){from[1], from[2], 0}, NULL, 16);
            from += 2;
        }
        to++;
    }
    if (to)
        *to = 0;
    return text;
}

ACT(spans)
{
    fire_spans(number);
    return 0;
}

ACT(begin)
{
    TRACEBPF_BEGIN(unescape(text));
    return 0;
}

ACT(end)
{
    TRACEBPF_END();
    return 0;
}

ACT(scope)
{
    TRACEBPF_SCOPE("literal scope");
    obey();
    return 0;
}

ACT(function)
{
    TRACEBPF_FUNCTION();
    obey();
    return 0;
}

ACT(named_scope)
{
    TRACEBPF_SCOPE(text);
    obey();
    return 0;
}

/* Puts one string into every kind of field. */
ACT(everywhere)
{
    unescape(text);
    TRACEBPF_BEGIN_EX(text, text, text);
    TRACEBPF_ARG_STR(text, text);
    TRACEBPF_INSTANT(text);
    TRACEBPF_LOG("%s", text);
    TRACEBPF_COUNTER(text, 1);
    TRACEBPF_END();
    return 0;
}

static void every_stack_marker(void)
{
    TRACEBPF_FUNCTION();
    TRACEBPF_SCOPE_EX("grouped", "io", "some text");
    TRACEBPF_SCOPEF("item %d", 7);
    TRACEBPF_ARG_INT("int", -42);
    TRACEBPF_ARG_DOUBLE("double", 0.1);
    TRACEBPF_ARG_DOUBLE("nan", NAN);
    TRACEBPF_ARG_STR("string", "value");
    TRACEBPF_BEGINF("%s-%02d", "formatted", 3);
    TRACEBPF_LOG("slots=%d", 4);
    TRACEBPF_END();
    TRACEBPF_BEGIN_EX("provisional", "", "kept text");
    TRACEBPF_END_EX("final", "renamed", NULL);
    TRACEBPF_BEGIN("exactly twenty-four long");
    TRACEBPF_END();
    TRACEBPF_BEGIN("one more than twenty-four");
    TRACEBPF_END();
}

ACT(every)
{
    every_stack_marker();
    TRACEBPF_ASYNC_BEGIN("request", 1);
    TRACEBPF_ASYNC_BEGIN("request", 1ULL << 40);
    TRACEBPF_TIMER_START("parse", "a.ts");
    TRACEBPF_ASYNC_END("request", 1);
    TRACEBPF_TIMER_STOP("parse", "a.ts");
    TRACEBPF_ASYNC_END("request", 1ULL << 40);
    TRACEBPF_INSTANT("tick");
    TRACEBPF_COUNTER("queue", (1LL << 53) + 1);
    TRACEBPF_COUNTER("load", 2.5F);
    TRACEBPF_SNAPSHOT("slow");
    return 0;
}

#define MARKER_ACT(name, marker) \
    ACT(name)                    \
    {                            \
        marker;                  \
        return 0;                \
    }
MARKER_ACT(async_begin, TRACEBPF_ASYNC_BEGIN("request", number))
MARKER_ACT(async_end, TRACEBPF_ASYNC_END("request", number))
MARKER_ACT(async_enter, TRACEBPF_ASYNC_ENTER("request", number))
MARKER_ACT(async_leave, TRACEBPF_ASYNC_LEAVE())
MARKER_ACT(argument, TRACEBPF_ARG_INT(text, number))
MARKER_ACT(flow_out, TRACEBPF_FLOW_OUT(number))
MARKER_ACT(flow_in, TRACEBPF_FLOW_IN(number))
MARKER_ACT(instant, TRACEBPF_INSTANT(text))
MARKER_ACT(stop, TRACEBPF_PAUSE())
MARKER_ACT(resume, TRACEBPF_RESUME())

ACT(enabled)
{
    return TRACEBPF_ENABLED();
}

/* Spins inside a span, and passes on what the program's own clock read around its markers. */
ACT(timed)
{
    long before = now_ns();
    TRACEBPF_BEGIN("timed");
    long inside = now_ns();
    long last = inside;

    while (last - inside < number)
        last = now_ns();
    TRACEBPF_END();
    long after = now_ns();
    TRACEBPF_SCOPE("clock");
    TRACEBPF_ARG_INT("before", before);
    TRACEBPF_ARG_INT("inside", inside);
    TRACEBPF_ARG_INT("last", last);
    TRACEBPF_ARG_INT("after", after);
    return 0;
}

ACT(recurse)
{
    TRACEBPF_SCOPE("recurse");
    return number > 1 ? recurse(number - 1, text) : 0;
}

static void return_early(void)
{
    TRACEBPF_BEGIN("leaked");
    fire_spans(1);
}

ACT(leak_in_scope)
{
    TRACEBPF_SCOPE("outer");
    return_early();
    return 0;
}

ACT(leak_in_pair)
{
    TRACEBPF_BEGIN("outer");
    return_early();
    TRACEBPF_END();
    return 0;
}

/* Returns how often the arguments were evaluated, or -1 if errno changed. */
ACT(evaluate)
{
    long count = 0;

    errno = EDOM;
    {
        TRACEBPF_SCOPE(&"ab"[count++ & 1]);
        TRACEBPF_SCOPE_EX(&"ab"[count++ & 1], NULL, NULL);
        TRACEBPF_SCOPEF("%ld %ls", count++, L"\x263a"); /* fails with EILSEQ */
        TRACEBPF_COUNTER(&"ab"[count & 1], 0);
        TRACEBPF_COUNTER("count", count++);
        TRACEBPF_ASYNC_BEGIN("request", count++);
    }
    return errno == EDOM ? count : -1;
}

ACT(bad_pointers)
{
    char *edge = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    require(edge != MAP_FAILED && munmap(edge + PAGE, PAGE) == 0, "mmap");
    memcpy(edge + PAGE - sizeof "edge", "edge", sizeof "edge");
    const char *names[] = {edge + PAGE - sizeof "edge", edge + PAGE, NULL};
    for (int i = 0; i < 3; i++) {
        TRACEBPF_BEGIN(names[i]);
        TRACEBPF_END();
    }
    return 0;
}

/* The name lies at that offset of a file which this process maps, but never reads. */
ACT(untouched)
{
    const char *file = mmap(NULL, 1 << 20, PROT_READ, MAP_PRIVATE, open(text, O_RDONLY), 0);

    require(file != MAP_FAILED, text);
    TRACEBPF_SCOPE(file + number);
    return 0;
}

static void note_usage(const char *rss_key, const char *faults_key, const struct rusage *usage)
{
    TRACEBPF_ARG_INT(rss_key, usage->ru_maxrss);
    TRACEBPF_ARG_INT(faults_key, usage->ru_minflt);
}

/* Touches that many new pages inside a span, and passes on what getrusage() said around it. */
ACT(touch)
{
    size_t size = (size_t)number * PAGE;
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct rusage before;
    struct rusage after;

    require(pages != MAP_FAILED, "mmap");
    madvise(pages, size, MADV_NOHUGEPAGE);
    getrusage(RUSAGE_SELF, &before);
    TRACEBPF_BEGIN("touch");
    memset(pages, 1, size);
    TRACEBPF_END();
    getrusage(RUSAGE_SELF, &after);
    TRACEBPF_SCOPE("usage");
    note_usage("rss_before", "faults_before", &before);
    note_usage("rss_after", "faults_after", &after);
    return munmap(pages, size);
}

static void on_signal(int signal)
{
    (void)signal;
    TRACEBPF_SCOPE("handler");
}

ACT(handlers)
{
    TRACEBPF_SCOPE("interrupted");
    signal(SIGURG, on_signal);
    for (long i = 0; i < number; i++)
        raise(SIGURG);
    return 0;
}

/* Spans that never end, with names that never repeat. */
ACT(hoard)
{
    for (long i = 0; i < number; i++) {
        TRACEBPF_BEGINF("hoard %ld", i);
        TRACEBPF_ASYNC_BEGIN("hoard", i);
    }
    return 0;
}

/* Spans with long strings of the character that grows most when it is escaped. */
ACT(controls)
{
    char string[1024] = {0};

    memset(string, 1, sizeof string - 1);
    for (long i = 0; i < number; i++) {
        TRACEBPF_BEGIN(string + 900);
        TRACEBPF_ARG_STR("text", string);
        TRACEBPF_END();
    }
    return 0;
}

/* Calls the plugin's spans(), after loading it if need be. */
ACT(plugin)
{
    void *library = dlopen(text, RTLD_NOW);
    void (*fire)(long, void (*)(void)) = library ? dlsym(library, "plugin_spans") : NULL;

    require(fire != NULL, text);
    fire(number, number < 0 ? obey : NULL);
    return 0;
}

const struct act marker_acts[] = {
    {"spans", spans},
    {"begin", begin},
    {"end", end},
    {"scope", scope},
    {"function", function},
    {"named_scope", named_scope},
    {"everywhere", everywhere},
    {"every", every},
    {"async_begin", async_begin},
    {"async_end", async_end},
    {"async_enter", async_enter},
    {"async_leave", async_leave},
    {"argument", argument},
    {"flow_out", flow_out},
    {"flow_in", flow_in},
    {"instant", instant},
    {"pause", stop},
    {"resume", resume},
    {"enabled", enabled},
    {"timed", timed},
    {"recurse", recurse},
    {"leak_in_scope", leak_in_scope},
    {"leak_in_pair", leak_in_pair},
    {"evaluate", evaluate},
    {"bad_pointers", bad_pointers},
    {"untouched", untouched},
    {"handlers", handlers},
    {"hoard", hoard},
    {"controls", controls},
    {"touch", touch},
    {"plugin", plugin},
    {NULL, NULL},
};
