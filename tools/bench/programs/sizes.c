/* Never run: each pair_ function is plain() with two markers, and the driver compares sizes. */
#include <tracebpf.h>

void work(const char *name);

void plain(const char *name)
{
    work(name);
}

void pair_literal(const char *name)
{
    TRACEBPF_BEGIN("handle_request");
    work(name);
    TRACEBPF_END();
}

void pair_runtime(const char *name)
{
    TRACEBPF_BEGIN(name);
    work(name);
    TRACEBPF_END();
}

void pair_scope(const char *name)
{
    TRACEBPF_SCOPE("handle_request");
    work(name);
}
