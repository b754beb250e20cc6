// As culprits.c, with the standard library of C++.
#include <tracebpf.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <pthread.h>
#include <shared_mutex>
#include <string>
#include <thread>

namespace shop
{

using Clock = std::chrono::steady_clock;

std::chrono::milliseconds delay;
std::mutex cart_mutex;
std::shared_mutex catalog_mutex;
std::map<int, std::string> prices;

[[gnu::noinline]] void add_to_cart()
{
    const std::lock_guard<std::mutex> guard(cart_mutex);
}

[[gnu::noinline]] void edit_catalog()
{
    const std::unique_lock<std::shared_mutex> guard(catalog_mutex);
}

[[gnu::noinline]] void reprice(Clock::duration time)
{
    for (const auto end = Clock::now() + time; Clock::now() < end;) {
        for (int i = 0; i < 100; i++)
            prices[i] = std::to_string(i * 1.5);
    }
}

[[gnu::noinline]] void run_sale(Clock::duration time)
{
    reprice(time);
    prices.clear();
}

[[gnu::noinline]] int await_quote(std::future<int> &quote)
{
    return quote.get() + 1;
}

template <typename Guard, typename Mutex> std::thread hold(const char *name, Mutex &mutex)
{
    std::promise<void> has_it;
    auto ready = has_it.get_future();
    std::thread thread([name, &mutex, has_it = std::move(has_it)]() mutable {
        pthread_setname_np(pthread_self(), name);
        TRACEBPF_SCOPE("audit");
        const Guard guard(mutex);
        has_it.set_value();
        std::this_thread::sleep_for(delay);
    });

    ready.wait();
    return thread;
}

void request(const std::string &fault, const std::function<void()> &work)
{
    TRACEBPF_SCOPE(fault.c_str());
    work();
    for (const auto end = Clock::now() + std::chrono::microseconds(300); Clock::now() < end;)
        continue;
}

void serve(const std::string &fault, bool is_struck)
{
    const auto time = is_struck ? delay : Clock::duration();
    std::thread neighbour;

    if (fault == "std::mutex") {
        if (is_struck)
            neighbour = hold<std::lock_guard<std::mutex>>("auditor", cart_mutex);
        request(fault, add_to_cart);
    } else if (fault == "std::shared_mutex") {
        if (is_struck)
            neighbour = hold<std::shared_lock<std::shared_mutex>>("reader", catalog_mutex);
        request(fault, edit_catalog);
    } else if (fault == "std::future") {
        auto quote = std::async(is_struck ? std::launch::async : std::launch::deferred, [=] {
            if (is_struck)
                pthread_setname_np(pthread_self(), "quoter");
            reprice(time);
            return 1;
        });

        request(fault, [&] { await_quote(quote); });
    } else {
        request(fault, [=] { run_sale(time); });
    }
    if (neighbour.joinable())
        neighbour.join();
}

} // namespace shop

int main(int argc, char **argv)
{
    shop::delay = std::chrono::milliseconds(std::stoi(argv[1]));
    if (std::puts("") < 0 || std::fflush(stdout) != 0 || std::getchar() != '\n')
        return 1;
    for (int word = 2; word < argc; word++) {
        for (int i = 1; i <= 200; i++)
            shop::serve(argv[word], i % 100 == 0);
    }
}
