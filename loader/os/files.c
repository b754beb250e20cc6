#include "loader/os/files.h"

#include "lib/base/units.h"
#include "loader/os/system.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/openat2.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static uint64_t nanoseconds(struct statx_timestamp time)
{
    return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

int stamp_of(const char *path, struct file_stamp *stamp)
{
    struct statx status;

    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &status))
        return -errno;
    *stamp = (struct file_stamp){makedev(status.stx_dev_major, status.stx_dev_minor),
                                 status.stx_ino, status.stx_size, nanoseconds(status.stx_mtime),
                                 nanoseconds(status.stx_ctime)};
    return S_ISREG(status.stx_mode) ? 0 : -ENOEXEC;
}

bool file_is_deleted(int fd)
{
    struct statx status;

    return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_NLINK, &status) == 0 &&
           status.stx_nlink == 0;
}

int open_regular(const char *path, struct file_stamp *stamp)
{
    /* Holding the file first means that the one checked is the one opened. */
    int handle = open(path, O_PATH | O_CLOEXEC);
    int result = handle < 0 ? -errno : stamp_of(fd_path(handle).text, stamp);

    if (result == 0) {
        /* O_NONBLOCK: do not wait for another process's lease. */
        result = open(fd_path(handle).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        result = result < 0 ? -errno : result;
    }
    close_fd(&handle);
    return result;
}

int open_in_root(pid_t task, const char *path, bool follows_links, struct stat *status)
{
    struct open_how how = {
        .flags = O_PATH | O_CLOEXEC,
        .resolve = RESOLVE_IN_ROOT | (follows_links ? RESOLVE_NO_MAGICLINKS : RESOLVE_NO_SYMLINKS)};
    struct file_stamp stamp;

    int root = open(task ? proc_path(task, "root").text : "/", O_PATH | O_CLOEXEC);
    int handle = root < 0 ? -1 : (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    int result = handle < 0 || fstat(handle, status) ? -errno
                 : status->st_size                   ? open_regular(fd_path(handle).text, &stamp)
                                                     : -ENOEXEC;
    close_fd(&handle);
    close_fd(&root);
    return result;
}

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
    char info[1024];
    glob_t found = {0};

    glob(string_format("/proc/%ld/fdinfo/*", pid).text, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (read_small_file(found.gl_pathv[i], info, sizeof info) && strstr(info, " LEASE "))
            visit(context,
                  string_format("/proc/%ld/fd%s", pid, strrchr(found.gl_pathv[i], '/')).text);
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

bool file_has_writer(int fd)
{
    bool is_written = file_lease_take(fd) == -EAGAIN;

    file_lease_release(fd);
    return is_written;
}
