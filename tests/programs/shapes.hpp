/* Inline and template code with markers, which two files both compile. */
#ifndef TESTS_PROGRAMS_SHAPES_HPP
#define TESTS_PROGRAMS_SHAPES_HPP

#include <tracebpf.h>

inline void shared_inline()
{
    TRACEBPF_FUNCTION();
}

template <int Depth> struct nest {
    static void run()
    {
        TRACEBPF_SCOPE("template");
        nest<Depth - 1>::run();
    }
};

template <> struct nest<0> {
    static void run()
    {
        shared_inline();
    }
};

void throw_through_scopes();
void never_called();

#endif
