/* A library with markers of its own, the first of them in its constructor. */
#include <tracebpf.h>

void plugin_spans(long count, void (*inside)(void));

__attribute__((constructor)) static void load(void)
{
    TRACEBPF_SCOPE("plugin constructor");
}

void plugin_spans(long count, void (*inside)(void))
{
    for (long i = 0; i < count; i++) {
        TRACEBPF_SCOPE("plugin");
    }
    if (inside) {
        TRACEBPF_BEGIN("plugin pair");
        inside();
        TRACEBPF_END();
    }
}
