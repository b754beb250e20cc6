/* Lives for about a millisecond, with markers in its constructor and in a linked library's. */
#include <tracebpf.h>

void plugin_spans(long count, void (*inside)(void));

__attribute__((constructor)) static void load(void)
{
    TRACEBPF_SCOPE("constructor");
}

int main(void)
{
    TRACEBPF_FUNCTION();
    plugin_spans(3, 0);
    return 0;
}
