/* Every marker, in code that is both C99 and C++11, with variables that only markers use. */
#include <tracebpf.h>

#include <stddef.h>

int every(const char *name, int number, double real);

int every(const char *name, int number, double real)
{
    TRACEBPF_FUNCTION();
    TRACEBPF_SCOPE("scope");
    TRACEBPF_SCOPE_EX(name, "group", NULL);
    TRACEBPF_SCOPEF("%d", number);
    if (number)
        TRACEBPF_BEGIN(name);
    else
        TRACEBPF_BEGINF("no arguments");
    TRACEBPF_END();
    TRACEBPF_BEGIN_EX("name", NULL, name);
    TRACEBPF_END_EX(NULL, NULL, NULL);
    TRACEBPF_ARG_INT("key", number);
    TRACEBPF_ARG_DOUBLE("key", real);
    TRACEBPF_ARG_STR("key", name);
    TRACEBPF_ASYNC_BEGIN("name", number);
    TRACEBPF_ASYNC_END("name", &number);
    TRACEBPF_TIMER_START("name", name);
    TRACEBPF_TIMER_STOP("name", name);
    TRACEBPF_INSTANT("name");
    TRACEBPF_LOG("%s %f", name, real);
    TRACEBPF_COUNTER("name", number);
    TRACEBPF_COUNTER(name, real);
    TRACEBPF_FLOW_OUT(1);
    TRACEBPF_FLOW_IN(number);
    TRACEBPF_PAUSE();
    TRACEBPF_RESUME();
    TRACEBPF_SNAPSHOT("reason");
    return TRACEBPF_ENABLED() ? 1 : 0;
}

#ifdef WITH_MAIN
int main(void)
{
    return every("name", 1, 2);
}
#endif
