#include "loader/sources/fast/clock.h"

#include "lib/base/units.h"
#include "loader/os/system.h"
#include "loader/symbols/image.h"

#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define FLAG_ATTEMPTS 100

#ifdef __x86_64__
#define COUNTER_SOURCE "tsc"
#define VDSO_CLOCK "__vdso_clock_gettime"
#else
#define COUNTER_SOURCE "arch_sys_counter"
#define VDSO_CLOCK "__kernel_clock_gettime"
#endif

enum stamp_clock counter_choose(void)
{
    /* With any other source the vDSO makes a system call, which costs what BPF does. */
    static const char *const in_vdso[] = {COUNTER_SOURCE, "kvm-clock", "xen",
                                          "hyperv_clocksource_tsc_page"};
    char source[64];

    read_small_file("/sys/devices/system/clocksource/clocksource0/current_clocksource", source,
                    sizeof source);
    source[strcspn(source, "\n")] = 0;
    if (strcmp(source, COUNTER_SOURCE) == 0 && features_allow("counter"))
        return CLOCK_OF_CPU;
    for (size_t i = 0; i < COUNT_OF(in_vdso); i++) {
        if (strcmp(source, in_vdso[i]) == 0)
            return CLOCK_OF_VDSO;
    }
    return CLOCK_OF_KERNEL;
}

uint64_t counter_vdso_offset(void)
{
    const Elf64_Ehdr *vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    int copy = memfd_create("vdso", MFD_CLOEXEC);
    uint64_t address = 0;
    struct image image;

    if (vdso && write(copy, vdso, vdso->e_shoff + (size_t)vdso->e_shnum * vdso->e_shentsize) > 0 &&
        !image_open(&image, copy)) {
        if (!image_symbol(&image, TEXT(VDSO_CLOCK), &address))
            address = 0;
        image_close(&image);
    }
    close_fd(&copy);
    return address;
}

/* The flag's number differs between kernels, so see which bit follows the setting. */
uint32_t counter_ban_flag(const struct program *program)
{
    uint32_t flag = UINT32_MAX;
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before); /* A handler might read the clock. */
    for (int attempt = 0; attempt < FLAG_ATTEMPTS && (flag & (flag - 1)); attempt++) {
        flag &= ~program_thread_flags(program);
        flag &= prctl(PR_SET_TSC, PR_TSC_SIGSEGV) ? 0 : program_thread_flags(program);
        prctl(PR_SET_TSC, PR_TSC_ENABLE);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return flag;
}
