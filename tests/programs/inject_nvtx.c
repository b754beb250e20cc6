/* NVTX's C interface. The first argument picks a scene; a wrong result fails an assertion. */
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <tracebpf.h>
#include <unistd.h>
#include <wchar.h>

#define EVENT(...)             \
    (&(nvtxEventAttributes_t){ \
        .version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, __VA_ARGS__})
#define NAMED(name, ...) \
    EVENT(.messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = name, __VA_ARGS__)
#define PAYLOAD(type, field, value) .payloadType = NVTX_PAYLOAD_TYPE_##type, .payload.field = value

static nvtxDomainHandle_t net, disk;

static void forms(void)
{
    nvtxStringHandle_t registered = nvtxDomainRegisterStringW(net, L"r\u00e9g");

    nvtxDomainNameCategoryA(net, 7, "seven");
    assert(nvtxRangePushA("outer") == 0);
    assert(nvtxRangePushW(L"w\u00efde \u20ac\U0001F600") == 1);
    assert(nvtxRangePop() == 1);
    assert(nvtxDomainRangePushEx(net, EVENT(.messageType = NVTX_MESSAGE_TYPE_REGISTERED,
                                            .message.registered = registered, .category = 7,
                                            PAYLOAD(INT32, iValue, -5))) == 0);
    TRACEBPF_BEGIN("own");
    TRACEBPF_END();
    assert(nvtxDomainRangePop(net) == 0);
    assert(nvtxRangePop() == 0);
    nvtxDomainMarkEx(disk, NAMED("mark", .category = 7, PAYLOAD(FLOAT, fValue, 1.5F)));
    nvtxMarkW(L"plain");
    nvtxRangeId_t first =
        nvtxDomainRangeStartEx(net, NAMED("job", PAYLOAD(UNSIGNED_INT64, ullValue, UINT64_MAX)));
    nvtxRangeId_t second = nvtxRangeStartA("job");
    nvtxDomainRangeEnd(net, first);
    nvtxRangeEnd(second);
}

static void overlap(void)
{
    nvtxRangePushA("root");
    assert(nvtxDomainRangePushEx(net, NAMED("send", )) == 0);
    assert(nvtxDomainRangePushEx(disk, NAMED("read", PAYLOAD(INT64, llValue, 9))) == 0);
    assert(nvtxDomainRangePushEx(disk, NAMED("seek", )) == 1);
    nvtxMarkA("all open");
    assert(nvtxDomainRangePop(net) == 0);
    nvtxMarkA("sent");
    assert(nvtxDomainRangePop(disk) == 1);
    assert(nvtxDomainRangePushEx(disk, NAMED("copy", )) == 1);
    assert(nvtxDomainRangePop(disk) == 1);
    assert(nvtxDomainRangePop(disk) == 0);
    nvtxRangePop();
}

static void misuse(void)
{
    wchar_t wide[400] = {0xd800};

    assert(nvtxRangePop() < 0 && nvtxDomainRangePop(net) < 0);
    nvtxRangeEnd(0);
    nvtxRangeEnd(12345);
    nvtxRangeId_t id = nvtxRangeStartW(wmemset(wide + 1, L'\u20ac', 398) - 1);
    nvtxRangeEnd(id);
    nvtxRangeEnd(id);
    nvtxRangePushA(NULL);
    assert(nvtxRangePushPayload(NULL, NULL, 0) == 1);
    assert(nvtxRangePop() == 1);
    nvtxRangePushEx(NULL);
    assert(nvtxRangePopPayload(NULL, NULL, 0) == 1);
    nvtxRangePop();
}

static void deep(void)
{
    for (int level = 0; level < 5000; level++)
        assert(nvtxRangePushA("deep") == level);
    for (int level = 4999; level >= 0; level--)
        assert(nvtxRangePop() == level);
}

static pthread_barrier_t barrier;
static pid_t worker_tid;
static nvtxRangeId_t handed;

static void *worker(void *unused)
{
    worker_tid = gettid();
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    assert(nvtxRangePushA("there") == 0);
    nvtxRangeEnd(handed);
    nvtxRangePop();
    return unused;
}

static void threads(void)
{
    char name[16];
    pthread_t thread;

    nvtxNameOsThreadA(gettid(), "the main thread, at length");
    pthread_getname_np(pthread_self(), name, sizeof name);
    assert(strcmp(name, "nvtx") == 0);
    nvtxRangePushA("here");
    handed = nvtxRangeStartA("handed");
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&thread, NULL, worker, NULL);
    pthread_barrier_wait(&barrier);
    nvtxNameOsThreadW(worker_tid, L"worker");
    pthread_barrier_wait(&barrier);
    pthread_join(thread, NULL);
    nvtxRangePop();
}

static void *churn(void *unused)
{
    for (;;)
        nvtxDomainRegisterStringA(net, "busy");
    return unused;
}

/* A child would hang if it inherited the library's lock. */
static void forks(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, churn, NULL);
    for (int i = 0; i < 53; i++) {
        if (fork() == 0) {
            nvtxRangeEnd(nvtxRangeStartA("child"));
            _exit(0);
        }
        wait(NULL);
    }
}

static void late(void)
{
    nvtxNameOsThreadA(gettid(), "early name");
    nvtxDomainRangePushEx(net, NAMED("pushed early", ));
    nvtxRangeId_t id = nvtxDomainRangeStartEx(disk, NAMED("started early", ));
    assert(write(STDOUT_FILENO, "\n", 1) == 1);
    getchar();
    assert(nvtxDomainRangePushEx(net, NAMED("after", )) == 1);
    nvtxDomainRangePop(net);
    nvtxDomainRangePop(net);
    nvtxDomainRangeEnd(disk, id);
}

#define SCENE(name)                  \
    if (strcmp(argv[1], #name) == 0) \
    name()

int main(int argc, char **argv)
{
    assert(argc == 2);
    net = nvtxDomainCreateA("net");
    disk = nvtxDomainCreateW(L"disk");
    SCENE(forms);
    SCENE(overlap);
    SCENE(misuse);
    SCENE(deep);
    SCENE(threads);
    SCENE(forks);
    SCENE(late);
    return 0;
}
#endif
