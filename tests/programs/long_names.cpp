/* Names that differ only at their ends, far past what a trace shows of them. */
#include <tracebpf.h>

#include <map>
#include <string>
#include <vector>

namespace shop
{
volatile int last;

template <class Rows> struct table {
    __attribute__((noinline)) void insert()
    {
        last = 1;
    }
    __attribute__((noinline)) void erase()
    {
        last = 2;
    }
};
} // namespace shop

int main()
{
    using words = std::map<std::string, std::vector<std::string>>;
    shop::table<std::map<words, words>> table;

    table.insert();
    table.erase();
    table.erase();
    for (const char *end : {"first", "second", "second"}) {
        TRACEBPF_SCOPE(std::string(5000, 'x') + end);
    }
}
