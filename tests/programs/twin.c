/* Our tracebpf:begin site, written with the stock header, so that the two notes can be compared. */
#define _SDT_HAS_SEMAPHORES 1 // NOLINT(bugprone-reserved-identifier)
#include <stdint.h>
#include <sys/sdt.h>

__attribute__((section(".probes"))) unsigned short tracebpf_begin_semaphore;

void twin(const char *name, uint64_t head, uint64_t value, uint64_t a, uint64_t b, uint64_t c);

void twin(const char *name, uint64_t head, uint64_t value, uint64_t a, uint64_t b, uint64_t c)
{
    DTRACE_PROBE7(tracebpf, begin, name, head, value, a, b, c, 0x74620002U);
}
