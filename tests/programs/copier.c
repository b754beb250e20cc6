/*
 * Moves its code to anonymous memory, as servers do for huge pages, and then fires three spans.
 * With an argument, it waits for a line in between. -DSTAY leaves the code where it is.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <tracebpf.h>
#include <unistd.h>

extern char etext[];
extern char __executable_start[]; /* NOLINT(bugprone-reserved-identifier): the linker's name */

__attribute__((noinline)) static void serve(void)
{
    TRACEBPF_SCOPE("request");
    __asm__ volatile("");
}

static int move_code(void)
{
#ifdef STAY
    return 1;
#else
    size_t page = (size_t)getpagesize();
    size_t size = ((uintptr_t)etext - (uintptr_t)__executable_start + page - 1) / page * page;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return copy != MAP_FAILED &&
           !mprotect(memcpy(copy, __executable_start, size), size, PROT_READ | PROT_EXEC) &&
           mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, __executable_start) !=
               MAP_FAILED;
#endif
}

int main(int argc, __attribute__((unused)) char **argv)
{
    if (!move_code() || (argc > 1 && (puts("ready") < 0 || fflush(stdout) || getchar() == EOF)))
        return 1;
    for (int i = 0; i < 3; i++)
        serve();
    return 0;
}
