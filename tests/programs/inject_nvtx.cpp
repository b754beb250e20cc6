// NVTX's C++ interface, which uses only domain calls.
#if __has_include(<nvtx3/nvtx3.hpp>)
#include <nvtx3/nvtx3.hpp>

struct engine {
    static constexpr char const *name{"engine"};
};

static void step(int number)
{
    NVTX3_FUNC_RANGE_IN(engine);
    nvtx3::scoped_range inner{"inner", nvtx3::payload{number}};
}

int main()
{
    nvtx3::unique_range_in<engine> whole{"whole"};
    for (int i = 0; i < 7; i++)
        step(i);
}
#endif
