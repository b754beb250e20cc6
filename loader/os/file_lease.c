#include "loader/os/file_lease.h"

#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

int file_lease_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGIO);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

bool file_lease_take_signals(int signals)
{
    struct signalfd_siginfo signal;

    return read(signals, &signal, sizeof signal) > 0;
}

int file_lease_take(int fd)
{
    /* By default the signal goes to the whole process, which it would kill. */
    struct f_owner_ex owner = {F_OWNER_TID, gettid()};

    return fcntl(fd, F_SETOWN_EX, &owner) || fcntl(fd, F_SETLEASE, F_RDLCK) ? -errno : 0;
}

bool file_lease_is_wanted(int fd)
{
    return fcntl(fd, F_GETLEASE) != F_RDLCK;
}

void file_lease_release(int fd)
{
    fcntl(fd, F_SETLEASE, F_UNLCK);
}

static void visit_holder(long pid, void (*visit)(void *context, const char *path), void *context)
{
    char path[64];
    char info[1024];
    glob_t found = {0};

    snprintf(path, sizeof path, "/proc/%ld/fdinfo/*", pid);
    glob(path, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        snprintf(path, sizeof path, "/proc/%ld/fd%s", pid, strrchr(found.gl_pathv[i], '/'));
        if (read_small_file(found.gl_pathv[i], info, sizeof info) && strstr(info, " LEASE "))
            visit(context, path);
    }
    globfree(&found);
}

/* A line is like "1: LEASE  ACTIVE    WRITE 321 fe:01:4567 0 EOF". A read lease stops no reader. */
void file_lease_each(void (*visit)(void *context, const char *path), void *context)
{
    FILE *locks = fopen("/proc/locks", "re");
    char line[256];
    long previous = 0;

    if (!locks)
        return;
    while (fgets(line, sizeof line, locks)) {
        const char *type = strstr(line, " LEASE ") ? strstr(line, " WRITE ") : NULL;
        long pid = type ? strtol(type + strlen(" WRITE "), NULL, 10) : previous;

        if (pid != previous)
            visit_holder(pid, visit, context);
        previous = pid;
    }
    fclose(locks);
}
