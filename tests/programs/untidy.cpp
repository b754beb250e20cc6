/* Usage: untidy SCENE. Functions that share a name, and coroutines. */
#include "truth.h"

#include <coroutine>
#include <deque>
#include <string>
#include <thread>

namespace
{

struct Parser {
    __attribute__((noinline)) static void run(bool fails)
    {
        truth parse;

        OPEN(parse, "parse");
        if (fails)
            return;
        CLOSE(parse, "parse");
    }
};

struct Server {
    __attribute__((noinline)) static void run(bool fails)
    {
        truth request;

        OPEN(request, "request");
        Parser::run(fails);
        CLOSE(request, "request");
    }
};

void lambdas()
{
    truth parse, request;
    auto inner = [&](bool fails) {
        OPEN(parse, "parse");
        if (fails)
            return;
        CLOSE(parse, "parse");
    };
    auto outer = [&](bool fails) {
        OPEN(request, "request");
        inner(fails);
        CLOSE(request, "request");
    };

    for (int i = 0; i < 10; i++)
        outer(i == 3);
}

std::deque<std::coroutine_handle<>> ready;

struct Yield : std::suspend_always {
    static void await_suspend(std::coroutine_handle<> handle)
    {
        ready.push_back(handle);
    }
};

struct Task {
    struct promise_type {
        static Task get_return_object()
        {
            return {};
        }
        static std::suspend_never initial_suspend()
        {
            return {};
        }
        static std::suspend_never final_suspend() noexcept
        {
            return {};
        }
        static void return_void()
        {
        }
        static void unhandled_exception()
        {
        }
    };
};

__attribute__((noinline)) void callee(int id)
{
    SCOPED("callee", id, );
}

Task query(int id)
{
    truth plain;

    OPEN(plain, "plain");
    co_await Yield{};
    CLOSE(plain, "plain");
    SCOPED("query", id, co_await Yield{});
}

/* They end in another order than they began, and in none that a stack would give. */
Task handle(int id)
{
    SCOPED("request", id, {
        for (int i = 0; i <= id * 3 % 4; i++)
            co_await Yield{};
        callee(id);
        query(id);
        co_await Yield{};
    });
}

/* As in a chain of awaits without tail calls, it runs deeper than the one that it takes over from.
 */
__attribute__((noinline)) void resume_deeper(std::coroutine_handle<> next, size_t levels)
{
    if (levels)
        resume_deeper(next, levels - 1);
    else
        next.resume();
    __asm__ volatile("");
}

void resume_next()
{
    auto next = ready.front();

    ready.pop_front();
    resume_deeper(next, 8 + ready.size() % 3);
}

void coroutines(bool changes_threads)
{
    for (int id = 0; id < 8; id++)
        handle(id);
    while (!ready.empty()) {
        if (changes_threads)
            std::thread([] { warm_up(), resume_next(); }).join();
        else
            SCOPED("turn", 0, resume_next());
    }
}

} // namespace

int main(int, char **argv)
{
    std::string scene = argv[1];

    warm_up();
    for (int i = 0; scene == "methods" && i < 10; i++)
        Server::run(i == 3);
    if (scene == "lambdas")
        lambdas();
    if (scene.starts_with("coroutines"))
        coroutines(scene == "coroutines_on_threads");
}
