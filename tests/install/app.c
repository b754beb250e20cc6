/* Seven spans of its own, and eleven more if `--inject amd` has brought the Activity Logger. */
#include <tracebpf.h>

#include <stddef.h>

__attribute__((weak)) int amdtInitializeActivityLogger(void);
__attribute__((weak)) int amdtBeginMarker(const char *name, const char *group, const char *user);
__attribute__((weak)) int amdtEndMarker(void);

int main(void)
{
    for (int i = 0; i < 7; i++) {
        TRACEBPF_SCOPE("work");
    }
    if (!amdtInitializeActivityLogger || amdtInitializeActivityLogger())
        return 0;
    for (int i = 0; i < 11; i++) {
        amdtBeginMarker("vendor", NULL, NULL);
        amdtEndMarker();
    }
    return 0;
}
