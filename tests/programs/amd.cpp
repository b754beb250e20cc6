// Calls the Activity Logger as its input says, and answers as the puppet does, with the status.
// Words are split at spaces; NULL is a null pointer, and - an empty string.
#include <CXLActivityLogger.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

static const char *next_word()
{
    const char *word = strtok(nullptr, " \n");
    return !word || strcmp(word, "NULL") == 0 ? nullptr : strcmp(word, "-") == 0 ? "" : word;
}

static int guards()
{
    try {
        amdtScopedMarker outer("outer", "guards");
        amdtScopedMarker inner("inner", nullptr, "note");
        throw std::runtime_error("unwind");
    } catch (const std::runtime_error &) {
        return amdtEndMarker();
    }
}

// Four threads, each with its own stack. Returns how many calls gave an unexpected status.
static int threads(int count)
{
    std::array<int, 4> wrong{};
    std::vector<std::thread> workers;
    workers.reserve(wrong.size());
    for (int &mine : wrong) {
        workers.emplace_back([&mine, count] {
            mine += amdtEndMarker() != AL_UNBALANCED_MARKER;
            for (int i = 0; i < count; i++) {
                amdtScopedMarker work("work", nullptr);
                mine += amdtBeginMarker("step", nullptr, nullptr) != AL_SUCCESS;
                mine += amdtEndMarker() != AL_SUCCESS;
            }
        });
    }
    for (std::thread &worker : workers)
        worker.join();
    return wrong[0] + wrong[1] + wrong[2] + wrong[3];
}

// Returns how many inherited markers the child could end.
static int end_in_child()
{
    int status = 0;
    if (fork() == 0) {
        while (amdtEndMarker() == AL_SUCCESS)
            status++;
        _exit(status);
    }
    wait(&status);
    return WEXITSTATUS(status);
}

static int perform(const std::string &act)
{
    const char *first = next_word();
    const char *second = next_word();
    const char *third = next_word();
    int number = first ? atoi(first) : 0;

    if (act == "init")
        return amdtInitializeActivityLogger();
    if (act == "finalize")
        return amdtFinalizeActivityLogger();
    if (act == "begin")
        return amdtBeginMarker(first, second, third);
    if (act == "end")
        return amdtEndMarker();
    if (act == "end_ex")
        return amdtEndMarkerEx(first, second, third);
    if (act == "stop")
        return amdtStopProfiling(static_cast<amdtProfilingControlMode>(number));
    if (act == "resume")
        return amdtResumeProfiling(static_cast<amdtProfilingControlMode>(number));
    if (act == "stop_ex")
        return amdtStopProfilingEx();
    if (act == "resume_ex")
        return amdtResumeProfilingEx();
    if (act == "guards")
        return guards();
    if (act == "threads")
        return threads(number);
    if (act == "fork")
        return end_in_child();
    abort();
}

int main()
{
    char line[4096];
    for (int status = 0;; status = perform(strtok(line, " \n"))) {
        printf("%d %d %d\n", getpid(), gettid(), status);
        fflush(stdout);
        if (!fgets(line, sizeof line, stdin))
            return 0;
    }
}
