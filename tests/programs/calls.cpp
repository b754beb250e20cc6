// Unwinding through traced functions. It exits with 0 if every handler and destructor ran.
#include <pthread.h>
#include <string>

#define TRACED __attribute__((noinline))

static int destroyed;

struct guard {
    ~guard()
    {
        destroyed++;
    }
};

namespace shop
{

TRACED std::string label(int n)
{
    return std::to_string(n);
}

template <class Number> TRACED Number check(Number n)
{
    if (n % 2)
        throw n;
    return n;
}

struct till {
    TRACED int pass(int n)
    {
        guard held;
        return check(n) + 1;
    }

    TRACED int sell(int n)
    {
        try {
            return pass(n);
        } catch (int) {
            return -1;
        }
    }
};

TRACED void *cancelled(void *)
{
    guard held;
    pthread_cancel(pthread_self());
    pthread_testcancel();
    return nullptr;
}

} // namespace shop

int main(int argc, char **)
{
    shop::till till;
    pthread_t thread;
    int sum = 0;

    for (int i = 0; i < 5 * argc; i++)
        sum += till.sell(i);
    pthread_create(&thread, nullptr, shop::cancelled, nullptr);
    pthread_join(thread, nullptr);
    return shop::label(sum) != "7" || destroyed != 6;
}
