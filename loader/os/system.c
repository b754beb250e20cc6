#include "loader/os/system.h"

#include "lib/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int64_t namespace_offset;

static void read_namespace_offset(void)
{
    char offsets[256];
    char *field;

    if (!read_small_file("/proc/self/timens_offsets", offsets, sizeof offsets))
        return;
    field = strstr(offsets, "monotonic");
    if (!field)
        return;
    namespace_offset = strtoll(field + strlen("monotonic"), &field, 10) * (int64_t)SECOND;
    namespace_offset += strtoll(field, NULL, 10);
}

uint64_t clock_now(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct timespec now;

    pthread_once(&once, read_namespace_offset);
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)(now.tv_sec * (int64_t)SECOND + now.tv_nsec - namespace_offset);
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
    char path[32];
    char *line = NULL;
    size_t capacity = 0;
    int any = 0;

    snprintf(path, sizeof path, "/proc/%d/maps", task);
    FILE *maps = fopen(path, "re");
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

struct fd_path fd_path(int fd)
{
    struct fd_path path;

    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;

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
    sigset_t all;
    sigset_t before;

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

int child_wait(pid_t pid)
{
    int status;

    while (waitpid(pid, &status, 0) < 0) {
        if (errno != EINTR)
            return -1;
    }
    return status;
}
