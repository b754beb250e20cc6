/* Markers in places, and with arguments, that a macro can easily fail to build. */
#include <atomic>
#include <tracebpf.h>

template <class First, class Second> static const char *name_for()
{
    return "comma";
}

static constexpr int doubled(int number)
{
    TRACEBPF_SCOPE("constexpr");
    TRACEBPF_ARG_INT("number", number);
    TRACEBPF_BEGIN("inside");
    TRACEBPF_END();
    return 2 * number;
}
static_assert(doubled(4) == 8, "a marker does nothing in constant evaluation");

struct Ratio {
    explicit operator double() const
    {
        return 0.25;
    }
};

enum class Level {
    high = 3
};

static void count(unsigned long id, double real, long long whole)
{
    std::atomic<double> shared_real{0.75};
    std::atomic<long long> shared_whole{whole};

    TRACEBPF_ASYNC_BEGIN("reply", id);
    TRACEBPF_ASYNC_ENTER("reply", id);
    TRACEBPF_ARG_DOUBLE("real", real);
    TRACEBPF_ASYNC_LEAVE();
    TRACEBPF_ASYNC_END("reply", id);
    TRACEBPF_COUNTER("atomic real", shared_real);
    TRACEBPF_COUNTER("atomic whole", shared_whole);
    TRACEBPF_COUNTER("explicit", Ratio());
    TRACEBPF_COUNTER("enum", Level::high);
}

static void name_oddly()
{
    TRACEBPF_INSTANT("joined "
                     R"x(ra"w)x");
    TRACEBPF_INSTANT("a"[0] == 'a' ? "chosen" : "other");
    TRACEBPF_INSTANT("tab\t");
}

int main(int argc, char **)
{
    TRACEBPF_SCOPE(name_for<int, long>());
    name_oddly();
    count(7, 0.5, (1LL << 53) + 1);
    return doubled(argc) - 2;
}
