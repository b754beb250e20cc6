/* Functions to trace, mostly without markers. A wrong result fails an assertion. */
#include <assert.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sdt.h>
#include <tracebpf.h>
#include <ucontext.h>
#include <unistd.h>

#define TRACED __attribute__((noinline, used))
#define NO_TAIL_CALL() __asm__ volatile("")

static volatile int one = 1;

TRACED int t_fib(int n)
{
    int sum = n < 2 ? n : t_fib(n - 1) + t_fib(n - 2);
    __asm__ volatile("" : "+r"(sum));
    return sum;
}

TRACED int t_leaf(int n)
{
    return n + one;
}

TRACED int t_through(int (*callback)(int), int n)
{
    int result = callback(n);
    NO_TAIL_CALL();
    return result;
}

TRACED int t_switch(int n)
{
    switch (n) {
    case 0:
        return one;
    case 1:
        return one * 3;
    case 2:
        return one + 7;
    case 3:
        return one << 4;
    case 4:
        return one - 9;
    case 5:
        return one ^ 64;
    default:
        return 0;
    }
}

TRACED void *t_caller(void)
{
    return __builtin_return_address(0);
}

/* The assembly, whose shapes no compiler option may change. */
int a_tail(int n), a_hidden_tail(int n), a_maybe_out(int n), a_pointer(int (*to)(int), int n);
int a_loop(int n), a_even(int n), a_avx(void), a_goto(long n);
int r_data(void), r_overlap(void), r_call(void), r_chosen(int n);
int a_alias(int n) __attribute__((alias("t_leaf")));

#define FUNCTION(name, code)                                                          \
    __asm__(".pushsection .text\n.globl " #name "\n.type " #name ",@function\n" #name \
            ":\n.cfi_startproc\n" code "\n.cfi_endproc\n.size " #name ",.-" #name "\n.popsection")

FUNCTION(a_tail, "inc %edi; jmp t_leaf");
FUNCTION(a_hidden_tail, "jmp untraced");
FUNCTION(untraced, "push %rax; call t_leaf; pop %rcx; ret");
FUNCTION(a_maybe_out, "test %edi, %edi; js abs@PLT; mov $7, %eax; ret");
FUNCTION(a_pointer, "mov %rdi, %rax; mov %esi, %edi; jmp *%rax");
FUNCTION(a_loop, "1: dec %edi; jg 1b; mov %edi, %eax; ret");
FUNCTION(a_even, "mov $1, %eax; dec %edi; jns a_odd; ret");
FUNCTION(a_odd, "mov $0, %eax; dec %edi; jns a_even; ret");
FUNCTION(a_goto, "lea 3f(%rip), %rcx; jmp *(%rcx, %rdi, 8); 1: mov $1, %eax; ret;"
                 "2: mov $2, %eax; ret; .pushsection .data; 3: .quad 1b, 2b; .popsection");
/* Under a probe, the kernel would take vzeroupper for a jump, and leave the upper half set. */
FUNCTION(a_avx, "vcmptrueps %ymm0, %ymm0, %ymm0; jmp a_avx_clear");
FUNCTION(a_avx_clear, "vzeroupper; vextractf128 $1, %ymm0, %xmm0; vmovd %xmm0, %eax; ret");
FUNCTION(r_data, "mov 1f(%rip), %eax; test %eax, %eax; jz 2f; ret; 2: call abort@PLT;"
                 "1: .long 0xc3c3c3c3");
FUNCTION(r_overlap, "xor %eax, %eax; jmp 1f + 1; 1: mov $0xc3c3c3c3, %eax; ret");
FUNCTION(r_call, "call 1f; 1: pop %rax; xor %eax, %eax; ret");

__attribute__((used)) static __typeof__(&t_leaf) choose(void)
{
    return t_leaf;
}
int r_chosen(int n) __attribute__((ifunc("choose")));

static void shapes(void)
{
    const int cases[] = {1, 3, 8, 16, -8, 65, 0};

    for (int i = 0; i < 7; i++)
        assert(t_switch(i * one) == cases[i]);
    assert(a_tail(1) == 3 && a_hidden_tail(1) == 2 && a_pointer(t_leaf, 1) == 2);
    assert(a_maybe_out(1) == 7 && a_maybe_out(-3) == 3);
    assert(a_loop(11) == 0 && a_even(101) == 0 && a_goto(0) == 1 && a_goto(1) == 2);
}

static void avx(void)
{
    assert(!__builtin_cpu_supports("avx") || a_avx() == 0);
}

static void refused(void)
{
    assert(r_data() == (int)0xc3c3c3c3 && r_overlap() == 0 && r_call() == 0 && r_chosen(1) == 2);
}

static void fib(void)
{
    assert(t_fib(10 * one) == 55);
}

static int descend(int n)
{
    return n ? t_through(descend, n - 1) : 0;
}

static void deep(void)
{
    descend(101);
}

static jmp_buf back;

static int jump_back(int n)
{
    longjmp(back, n);
}

static int jump_inside(int n)
{
    for (volatile int i = 0; i < 3; i++) {
        if (!setjmp(back))
            t_through(jump_back, 1);
    }
    return t_leaf(n);
}

static void jumps(void)
{
    assert(t_through(jump_inside, 1) == 2);
}

static ucontext_t home, fibers[2];

static int yield(int self)
{
    swapcontext(&fibers[self], &fibers[!self]);
    return self;
}

static void fiber(int self)
{
    for (int i = 0; i < 3; i++)
        assert(t_through(yield, self) == self);
}

static void coroutines(void)
{
    static char stacks[2][1 << 16];

    for (int i = 0; i < 2; i++) {
        getcontext(&fibers[i]);
        fibers[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
        fibers[i].uc_link = &home;
        makecontext(&fibers[i], (void (*)(void))fiber, 1, i);
    }
    swapcontext(&home, &fibers[0]);
    t_leaf(one);
}

static int count_frames(int unused)
{
    void *frames[32];

    (void)unused;
    return backtrace(frames, 32);
}

static void introspection(void)
{
    Dl_info caller;

    assert(dladdr(t_caller(), &caller));
    assert(t_through(count_frames, 0) > count_frames(0));
    assert(dlsym(RTLD_NEXT, "puts"));
}

/* Kills the process at any system call from that of return probes on. */
static void sandbox(void)
{
    struct sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                   BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 335, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};

    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    assert(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}) == 0);
    fib();
}

static int marked(int n)
{
    TRACEBPF_SCOPE("inner");
    return t_leaf(n);
}

static void markers(void)
{
    TRACEBPF_SCOPE("outer");
    t_through(marked, 1);
}

static int probed(int n)
{
    DTRACE_PROBE(app, begin);
    int result = n ? t_through(probed, n - 1) : t_leaf(n);
    DTRACE_PROBE(app, end);
    return result;
}

static void probes(void)
{
    probed(one);
}

static int await_line(int n)
{
    assert(write(STDOUT_FILENO, "\n", 1) == 1);
    getchar();
    return t_leaf(n);
}

static void late(void)
{
    t_through(await_line, 1);
}

#define SCENE(name)                  \
    if (strcmp(argv[1], #name) == 0) \
    name()

int main(int argc, char **argv)
{
    assert(argc == 2);
    SCENE(shapes);
    SCENE(avx);
    SCENE(refused);
    SCENE(fib);
    SCENE(deep);
    SCENE(jumps);
    SCENE(coroutines);
    SCENE(introspection);
    SCENE(sandbox);
    SCENE(markers);
    SCENE(probes);
    SCENE(late);
    return 0;
}
