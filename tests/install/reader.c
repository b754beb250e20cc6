/* Prints how many spans a trace has. */
#include <tracebpf/trace.h>

#include <stdio.h>

static int count(void *context, const struct tracebpf_span *span)
{
    (void)span;
    ++*(int *)context;
    return 0;
}

int main(int argc, char **argv)
{
    int spans = 0;
    struct tracebpf_sink sink = {.size = sizeof sink, .context = &spans, .span = count};

    return argc != 2 || tracebpf_read_file(argv[1], &sink, NULL) < 0 || printf("%d\n", spans) < 0;
}
