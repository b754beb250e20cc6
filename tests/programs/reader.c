/*
 * Usage: reader TRACE LIMIT MASK. Prints all that libtracebpf passes on, a JSON object a line, and
 * stops after LIMIT spans unless that is 0. A TRACE of - is standard input. Valid as C and as C++.
 */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tracebpf/trace.h>

static void print_value(const struct tracebpf_argument *argument)
{
    assert(argument->size == sizeof *argument);
    if (argument->type == TRACEBPF_VALUE_INT)
        printf("%" PRId64, argument->integer);
    else if (argument->type == TRACEBPF_VALUE_DOUBLE)
        printf("%f", argument->real);
    else
        printf("\"%s\"", argument->string);
}

static int on_span(void *context, const struct tracebpf_span *span)
{
    assert(span->size == sizeof *span);
    printf("{\"name\":\"%s\",\"group\":\"%s\",\"text\":\"%s\",\"begin\":%" PRIu64
           ",\"end\":%" PRIu64 ",\"duration\":%" PRIu64 ",\"self\":%" PRIu64
           ",\"pid\":%u,\"tid\":%u,\"depth\":%u,\"incomplete\":%d,\"args\":{",
           span->name, span->group, span->text, span->begin_ns, span->end_ns, span->duration_ns,
           span->self_ns, span->pid, span->tid, span->depth, (int)span->incomplete);
    for (const struct tracebpf_argument *each = span->arguments; each; each = each->next) {
        printf("%s\"%s\":", each == span->arguments ? "" : ",", each->key);
        print_value(each);
    }
    printf("},\"overhead\":%" PRIu64 ",\"location\":\"%s\"%s", span->overhead_ns, span->location,
           span->async_key ? ",\"key\":" : "");
    if (span->async_key)
        print_value(span->async_key);
    puts("}");
    return --*(long *)context == 0;
}

static void on_message(void *context, enum tracebpf_message_kind kind, const char *message)
{
    (void)context;
    fprintf(stderr, "%d %s\n", (int)kind, message);
}

/* As callers built with an older or a newer header would pass them. */
static void check_sizes(void)
{
    struct {
        struct tracebpf_sink sink;
        uint64_t option;
        struct tracebpf_totals totals;
        uint64_t figure;
    } newer;

    memset(&newer, 0, sizeof newer);
    assert(tracebpf_read_file("", NULL, NULL) == -EINVAL);
    assert(tracebpf_read_file("", &newer.sink, NULL) == -EINVAL);
    newer.sink.size = sizeof newer.sink + sizeof newer.option;
    assert(tracebpf_read_file(NULL, &newer.sink, NULL) == -EINVAL);
    assert(tracebpf_read_file("", &newer.sink, &newer.totals) == -EINVAL);
    assert(tracebpf_read_fd(-1, &newer.sink, NULL) == -EBADF);
    newer.totals.size = sizeof newer.totals + sizeof newer.figure;
    newer.figure = 1;
    assert(tracebpf_read_file("", &newer.sink, &newer.totals) == -ENOENT && newer.figure == 0);
    newer.option = 1;
    assert(tracebpf_read_file("", &newer.sink, NULL) == -E2BIG);
}

int main(int argc, char **argv)
{
    assert(argc == 4);
    long limit = atol(argv[2]);
    struct tracebpf_sink sink = {sizeof sink, &limit, on_span, on_message,
                                 strtoull(argv[3], NULL, 10)};
    struct tracebpf_totals totals;

    check_sizes();
    memset(&totals, 0xff, sizeof totals);
    totals.size = sizeof totals;
    int result = strcmp(argv[1], "-") == 0 ? tracebpf_read_fd(0, &sink, &totals)
                                           : tracebpf_read_file(argv[1], &sink, &totals);
    printf("{\"result\":%d,\"version\":\"%s\",\"events\":%" PRIu64 ",\"spans\":%" PRIu64
           ",\"incomplete\":%" PRIu64 ",\"lost\":%" PRIu64 ",\"whole\":%" PRIu64 "}\n",
           result, tracebpf_version(), totals.events, totals.spans, totals.incomplete, totals.lost,
           totals.whole);
    return fcntl(0, F_GETFD) < 0;
}
