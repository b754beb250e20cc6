/* Many threads in turn, each of which calls count() a few hundred times. */
#include <pthread.h>

static volatile long calls;

__attribute__((noinline)) void count(void)
{
    calls++;
}

static void *run(void *unused)
{
    for (int i = 0; i < 300; i++)
        count();
    return unused;
}

int main(void)
{
    pthread_t thread;

    for (int i = 0; i < 2000; i++) {
        if (pthread_create(&thread, NULL, run, NULL) || pthread_join(thread, NULL))
            return 1;
    }
    return 0;
}
