#include "shapes.hpp"

#include <stdexcept>

void throw_through_scopes()
{
    TRACEBPF_SCOPE("thrown through");
    nest<2>::run();
    throw std::runtime_error("expected");
}

void never_called()
{
    TRACEBPF_SCOPE("never");
}
