/*
 * Usage: over_budget TRACE MICROSECONDS
 *
 * Lists the spans that took at least that long, with their arguments. Exits with 3 if the trace is
 * not whole, since slow spans may then be missing. From the top of the repository:
 *
 *     cc -Ibuild/include tools/examples/over_budget.c -Lbuild -ltracebpf -Wl,-rpath,$PWD/build
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tracebpf/trace.h>

struct search {
    const char *path;
    uint64_t budget_ns, found;
};

static void print_argument(const struct tracebpf_argument *argument)
{
    if (argument->type == TRACEBPF_VALUE_INT)
        printf(" %s=%" PRId64, argument->key, argument->integer);
    else if (argument->type == TRACEBPF_VALUE_DOUBLE)
        printf(" %s=%g", argument->key, argument->real);
    else if (argument->type == TRACEBPF_VALUE_STRING)
        printf(" %s=%s", argument->key, argument->string);
}

static int on_span(void *context, const struct tracebpf_span *span)
{
    struct search *search = (struct search *)context;

    if (span->incomplete || span->duration_ns < search->budget_ns)
        return 0;
    search->found++;
    printf("%s (%s): %" PRIu64 " ns, %" PRIu64 " its own", span->name, span->group,
           span->duration_ns, span->self_ns);
    for (const struct tracebpf_argument *each = span->arguments; each; each = each->next)
        print_argument(each);
    /* Stop reading if the output has failed. */
    return putchar('\n') == EOF;
}

static void on_message(void *context, enum tracebpf_message_kind kind, const char *message)
{
    const struct search *search = (const struct search *)context;

    fprintf(stderr, "%s: %s%s\n", search->path, kind == TRACEBPF_MESSAGE_ERROR ? "error: " : "",
            message);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("Usage: over_budget TRACE MICROSECONDS\n", stderr);
        return 2;
    }
    struct search search = {.path = argv[1], .budget_ns = 1000 * strtoull(argv[2], NULL, 10)};
    struct tracebpf_sink sink = {
        .size = sizeof sink, .context = &search, .span = on_span, .log = on_message};
    struct tracebpf_totals totals = {.size = sizeof totals};

    if (tracebpf_read_file(search.path, &sink, &totals) < 0)
        return 1;
    printf("%" PRIu64 " of %" PRIu64 " spans over budget\n", search.found, totals.spans);
    return totals.whole ? 0 : 3;
}
