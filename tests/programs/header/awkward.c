/* Markers in functions that may not call a static one, or have none inlined. */
#include <tracebpf.h>

inline int external(int number)
{
    TRACEBPF_BEGIN("inline");
    TRACEBPF_END();
    return number;
}
extern int external(int number);

#ifdef __x86_64__
__attribute__((target("arch=nehalem")))
#endif
static int
tuned(int number)
{
    TRACEBPF_SCOPE("tuned");
    return external(number);
}

int main(void)
{
    return tuned(0);
}
