#include "loader/os/system.h"

#include "lib/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TIMEOUT_SECONDS 3
#define MAX_STUCK 64

static int64_t namespace_offset;

static void read_namespace_offset(void)
{
    char offsets[256];

    read_small_file("/proc/self/timens_offsets", offsets, sizeof offsets);
    char *field = strstr(offsets, "monotonic");
    if (!field)
        return;
    namespace_offset = strtoll(field + strlen("monotonic"), &field, 10) * (int64_t)SECOND;
    namespace_offset += strtoll(field, NULL, 10);
}

uint64_t clock_now(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_namespace_offset);
    return clock_read(CLOCK_MONOTONIC) - (uint64_t)namespace_offset;
}

bool read_small_file(const char *path, char *buffer, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t done = fd < 0 ? -1 : read(fd, buffer, size - 1);

    close_fd(&fd);
    buffer[done < 0 ? 0 : done] = 0;
    return done >= 0;
}

int each_map_line(pid_t task, void (*visit)(void *context, char *line), void *context)
{
    char *line = NULL;
    size_t capacity = 0;
    int any = 0;

    FILE *maps = fopen(proc_path(task, "maps").text, "re");
    if (!maps)
        return -errno;
    for (; getline(&line, &capacity, maps) > 0; any = 1)
        visit(context, line);
    free(line);
    fclose(maps);
    return any;
}

bool has_capability(int capability)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = {0};

    syscall(SYS_capget, &header, data);
    return data[capability / 32].effective >> capability % 32 & 1;
}

void raise_file_limit(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

void close_fd(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

struct string fd_path(int fd)
{
    return string_format("/proc/self/fd/%d", fd);
}

struct string proc_path(pid_t task, const char *entry)
{
    return string_format("/proc/%d/%s", task, entry);
}

struct string folder_of(const char *path)
{
    struct string copy = string_format("%s", path);

    return string_format("%s", dirname(copy.text));
}

struct string link_target(const char *path)
{
    struct string target;
    ssize_t size = readlink(path, target.text, sizeof target.text - 1);

    target.text[size < 0 ? 0 : size] = 0;
    return target;
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return -error;
}

static void close_all_but(const int *keep, size_t count)
{
    for (unsigned from = 0;;) {
        unsigned next = ~0U;

        for (size_t i = 0; i < count; i++) {
            if ((unsigned)keep[i] >= from && (unsigned)keep[i] < next)
                next = (unsigned)keep[i];
        }
        if (next > from)
            close_range(from, next - 1, 0);
        if (next == ~0U)
            return;
        from = next + 1;
    }
}

pid_t helper_fork(const char *name, const int *keep, size_t count)
{
    sigset_t all, before;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid != 0) {
        sigprocmask(SIG_SETMASK, &before, NULL);
        return pid;
    }
    prctl(PR_SET_NAME, name);
    close_all_but(keep, count);
    return 0;
}

union fd_control {
    struct cmsghdr header;
    char space[CMSG_SPACE(MAX_SENT_FDS * sizeof(int))];
};

bool send_with_fds(int socket, const void *data, size_t size, const int *fds, size_t count)
{
    union fd_control control = {.header = {CMSG_LEN(0), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {NULL, 0, &(struct iovec){(void *)data, size}, 1, &control, 0, 0};

    for (size_t i = 0; i < count; i++) {
        memcpy(control.space + control.header.cmsg_len, &fds[i], sizeof(int));
        control.header.cmsg_len += fds[i] < 0 ? 0 : sizeof(int);
    }
    message.msg_controllen = control.header.cmsg_len;
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)size;
}

ssize_t receive_with_fds(int socket, void *data, size_t size, int flags, int fds[MAX_SENT_FDS])
{
    union fd_control control = {0};
    struct msghdr message = {NULL, 0, &(struct iovec){data, size}, 1, &control, sizeof control, 0};
    ssize_t received = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);

    memset(fds, -1, MAX_SENT_FDS * sizeof(int));
    if (received > 0 && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(&control.header),
               earlier(control.header.cmsg_len - CMSG_LEN(0), MAX_SENT_FDS * sizeof(int)));
    return received;
}

/* The protocol is one datagram, which is not worth a dependency on libsystemd. */
void notify_ready(void)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = path ? strlen(path) : 0;

    if (!size || size > sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, size);
    address.sun_path[0] = *path == '@' ? 0 : *path;

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sendto(fd, "READY=1", strlen("READY=1"), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size));
    close_fd(&fd);
}

int child_wait(pid_t pid)
{
    int status;

    while (waitpid(pid, &status, 0) < 0) {
        if (errno != EINTR)
            return -1;
    }
    return status;
}

struct timed_job {
    void (*work)(void *);
    void (*discard)(void *);
    atomic_bool claimed; /* by the worker on finishing, or by the caller on giving up */
    max_align_t job[];
};

static atomic_int stuck;

static void *run(void *argument)
{
    struct timed_job *timed = argument;

    timed->work(timed->job);
    if (atomic_exchange(&timed->claimed, true)) {
        if (timed->discard)
            timed->discard(timed->job);
        free(timed);
        stuck--;
    }
    return NULL;
}

int run_with_timeout(void (*work)(void *job), void (*discard)(void *job), void *job, size_t size)
{
    struct timed_job *timed = stuck < MAX_STUCK ? malloc(sizeof *timed + size) : NULL;
    struct timespec deadline;
    pthread_t thread;

    if (!timed)
        return -EAGAIN;
    *timed = (struct timed_job){.work = work, .discard = discard};
    memcpy(timed->job, job, size);
    int error = thread_start(&thread, run, timed);
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += TIMEOUT_SECONDS;
    if (!error && pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline)) {
        if (!atomic_exchange(&timed->claimed, true)) {
            stuck++;
            pthread_detach(thread);
            return -ETIMEDOUT;
        }
        pthread_join(thread, NULL);
    }
    memcpy(job, timed->job, size);
    free(timed);
    return error;
}
