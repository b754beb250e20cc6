/*
 * For x86-64. Each line of input names a scene, which blocks inside a span with known frames, and
 * is answered with the address of the generated code.
 */
#include <tracebpf.h>

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline)) static
#define INLINED __attribute__((always_inline)) static inline
#define AFTER_CALL() __asm__ volatile("")

/* Tests change this one to get another build with the same layout. */
#ifndef NAP
#define NAP nap
#endif
#ifndef SYMBOL
#define SYMBOL "named"
#endif

static const struct timespec a_while = {0, 30000000};

FRAME void NAP(void)
{
    nanosleep(&a_while, NULL);
    AFTER_CALL();
}

/* gcc records the mangled name only of a function that is not static. */
void inner(void) __asm__("_ZN4shop5innerEv");
__attribute__((always_inline)) inline void inner(void)
{
    NAP();
    AFTER_CALL();
}

INLINED void middle(void)
{
    inner();
}

FRAME void outer(void)
{
    middle();
}

/* As rustc names shop::till::open, <shop::cold::Till as shop::Pay>::pay, and shop::sum::<u32>. */
FRAME void legacy(void) __asm__("_ZN4shop4till4open17h0123456789abcdefE");
FRAME void method(void) __asm__(
    "_ZN46_$LT$shop..cold..Till$u20$as$u20$shop..Pay$GT$3pay17h0123456789abcdefE.llvm.42");
FRAME void v0(void) __asm__("_RINvCs1234_4shop3summEB2_");
FRAME void named(void) __asm__(SYMBOL);

static void legacy(void)
{
    NAP();
    AFTER_CALL();
}

static void method(void)
{
    legacy();
    AFTER_CALL();
}

static void v0(void)
{
    method();
    AFTER_CALL();
}

static void named(void)
{
    NAP();
    AFTER_CALL();
}

/* One byte before `resumed` and `trapped`, both the symbol and the unwind rule are another's. */
void sleeper(const struct timespec *time, void *rest);
void trapped(void);
__asm__(".pushsection .text\n"
        ".type sleeper, @function; sleeper: .cfi_startproc; .cfi_undefined rip\n"
        "mov $35, %eax; syscall\n"
        ".cfi_endproc; .size sleeper, . - sleeper\n"
        ".type resumed, @function; resumed: .cfi_startproc\n"
        "ret\n"
        ".cfi_endproc; .size resumed, . - resumed\n"
        ".type trapped, @function; trapped: .cfi_startproc\n"
        "ud2\n"
        ".cfi_endproc; .size trapped, . - trapped\n"
        ".popsection");

static void on_trap(int number)
{
    (void)number;
    NAP();
    TRACEBPF_END();
    _exit(0);
}

int main(void)
{
    /* push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret */
    static const char code[] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3";
    void *page = mmap(NULL, 4096, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void (*generated)(void (*)(void)) = memcpy(page, code, sizeof code);

    signal(SIGILL, on_trap);
    for (char scene[16]; printf("%p\n", page), !fflush(stdout) && scanf("%15s", scene) == 1;) {
        TRACEBPF_BEGIN("scene");
        if (strcmp(scene, "inlined") == 0)
            outer();
        else if (strcmp(scene, "rust") == 0)
            v0();
        else if (strcmp(scene, "named") == 0)
            named();
        else if (strcmp(scene, "exact") == 0)
            sleeper(&a_while, NULL);
        else if (strcmp(scene, "signal") == 0)
            trapped();
        else
            generated(NAP);
        TRACEBPF_END();
    }
    return 0;
}
