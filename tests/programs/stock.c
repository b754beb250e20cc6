/* Uses only <sys/sdt.h>, with its name in each place that a compiler may leave it. */
#include <stddef.h>
#include <sys/sdt.h>

const char *global_name = "global";
const char *names[] = {"first", "second", "third"};

struct job {
    long id;
    const char *name;
};

__attribute__((noinline)) static void from_field(const struct job *job)
{
    DTRACE_PROBE1(tracebpf, begin, job->name);
    DTRACE_PROBE(tracebpf, end);
}

__attribute__((noinline)) static void from_index(const char **list, size_t index)
{
    DTRACE_PROBE1(tracebpf, begin, list[index]);
    DTRACE_PROBE(tracebpf, end);
}

int main(int argc, char **argv)
{
    static struct job job = {1, "field"};
    const struct job *volatile opaque_job = &job;
    const char **volatile opaque_names = names;

    (void)argv;
    DTRACE_PROBE1(tracebpf, begin, "literal");
    DTRACE_PROBE1(tracebpf, begin, global_name);
    DTRACE_PROBE(tracebpf, end);
    DTRACE_PROBE1(tracebpf, begin, names[2]);
    DTRACE_PROBE(tracebpf, end);
    from_field(opaque_job);
    from_index(opaque_names, (size_t)argc);
    DTRACE_PROBE(tracebpf, end);
    return 0;
}
