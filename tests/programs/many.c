/* Has 10,000 markers, and fires them all for each line of its input. It answers as the puppet does.
 */
#include <tracebpf.h>

#include <stdio.h>
#include <unistd.h>

#define TEN(code) code code code code code code code code code code
#define PAIR                \
    TRACEBPF_BEGIN("pair"); \
    TRACEBPF_END();

static void fire_all(void)
{
#ifdef __clang_analyzer__ /* which would take minutes over them all */
    PAIR
#else
    TEN(TEN(TEN(PAIR PAIR PAIR PAIR PAIR)))
#endif
}

int main(void)
{
    char line[64];

    while (dprintf(STDOUT_FILENO, "%d %d 0\n", getpid(), getpid()) &&
           fgets(line, sizeof line, stdin))
        fire_all();
    return 0;
}
