/* C++ as people write it: templates, lambdas, exceptions and string classes. */
#include "shapes.hpp"

#include <stdexcept>
#include <string>
#if __cplusplus >= 201703L
#include <string_view>
using view = std::string_view;
#else
using view = std::string;
#endif

static void strings()
{
    const std::string owned = "std::string";
    constexpr const char *constant = "constant";

    TRACEBPF_SCOPE(owned);
    TRACEBPF_SCOPE(constant);
    TRACEBPF_SCOPE(std::string("tempo") + "rary, and too long for a small string");
    TRACEBPF_SCOPE_EX(view("viewed and more", 6), view("group and more", 5), nullptr);
    TRACEBPF_ARG_STR(view("key and more", 3), std::string(3, 'v'));
    TRACEBPF_BEGIN((owned + ".c_str()").c_str());
    TRACEBPF_END_EX(NULL, NULL, owned); // NOLINT(modernize-use-nullptr)
    TRACEBPF_TIMER_START(owned, view("a.ts!", 4));
    TRACEBPF_TIMER_STOP("std::string", "a.ts");
    TRACEBPF_COUNTER(owned, owned.size());
}

int main()
{
    nest<2>::run();
    [] { TRACEBPF_SCOPEF("lambda %d", 1); }(); // NOLINT(bugprone-lambda-function-name)
    try {
        throw_through_scopes();
    } catch (const std::runtime_error &) {
        strings();
    }
}
