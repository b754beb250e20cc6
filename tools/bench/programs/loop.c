/* Usage: loop PAIRS empty|literal|runtime|long|counter */
#include "workload.h"

#include <string.h>
#include <tracebpf.h>

static const char *volatile runtime_name = SPAN_NAME;

static void empty(uint64_t pairs)
{
    while (pairs--) {
        BARRIER();
        BARRIER();
    }
}

static void literal(uint64_t pairs)
{
    while (pairs--) {
        TRACEBPF_BEGIN("handle_request");
        BARRIER();
        TRACEBPF_END();
        BARRIER();
    }
}

static void runtime(uint64_t pairs)
{
    const char *name = runtime_name;

    while (pairs--) {
        TRACEBPF_BEGIN(name);
        BARRIER();
        TRACEBPF_END();
        BARRIER();
    }
}

static void long_name(uint64_t pairs)
{
    char *name = strdup("handle_request_for_a_large_image");

    runtime_name = name;
    runtime(pairs);
    runtime_name = SPAN_NAME;
    free(name);
}

static inline void read_counter(void)
{
#ifdef __x86_64__
    __asm__ volatile("rdtsc" ::: "rax", "rdx", "memory");
#else
    __asm__ volatile("mrs x0, cntvct_el0" ::: "x0", "memory");
#endif
}

static void counter(uint64_t pairs)
{
    while (pairs--) {
        read_counter();
        read_counter();
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(uint64_t);
    } loops[] = {{"empty", empty},
                 {"literal", literal},
                 {"runtime", runtime},
                 {"long", long_name},
                 {"counter", counter}};

    for (size_t i = 0; argc == 3 && i < sizeof loops / sizeof *loops; i++) {
        if (strcmp(argv[2], loops[i].name) == 0)
            return time_pairs(loops[i].run, number_argument(argc, argv, 1));
    }
    errx(2, "no such loop");
}
