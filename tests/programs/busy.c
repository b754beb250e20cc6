/* 200,000 spans, for builds with another libc or none. WITH_STOCK adds stock probes and signals. */
#include <tracebpf.h>

#ifdef WITH_STOCK
#include <signal.h>
#include <sys/sdt.h>
#include <sys/time.h>

static void on_alarm(int signal)
{
    TRACEBPF_SCOPE("handler");
    (void)signal;
}
#endif

int main(void)
{
#ifdef WITH_STOCK
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, 0);
#endif
    for (int i = 0; i < 200000; i++) {
        TRACEBPF_SCOPE("outer");
#ifdef WITH_STOCK
        if (i % 64 == 0) {
            DTRACE_PROBE1(tracebpf, begin, "stock");
            DTRACE_PROBE(tracebpf, end);
        }
#endif
    }
    return 0;
}

#ifdef NO_LIBC
__asm__(".globl _start\n_start: call main\nmov %eax, %edi\nmov $231, %eax\nsyscall");
#endif
