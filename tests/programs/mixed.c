/* Has a probe of its own, with a semaphore, beside our markers. */
#ifdef TRACEBPF_FIRST
#include <tracebpf.h>
#endif

#define _SDT_HAS_SEMAPHORES 1 // NOLINT(bugprone-reserved-identifier)
#include <sys/sdt.h>

#include <tracebpf.h>

__attribute__((section(".probes"))) volatile unsigned short own_tick_semaphore;

int main(void)
{
    TRACEBPF_SCOPE("mixed");
    DTRACE_PROBE(own, tick);
    return own_tick_semaphore;
}
