#include "loader/attach/gate.h"

#include "lib/base/units.h"
#include "loader/os/file_lease.h"
#include "loader/os/system.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOLD_LIMIT (800 * MILLISECOND)
#define MAX_HELD 64
#define READERS 4
#define GATED (FAN_OPEN_PERM | FAN_OPEN_EXEC_PERM)
#define IGNORE (FAN_MARK_ADD | FAN_MARK_IGNORED_MASK | FAN_MARK_EVICTABLE)

struct held {
    int fd;
    uint64_t since;
};

struct gatekeeper {
    int fanotify, socket, root;
    int opens[2]; /* a pipe from the readers */
    pthread_rwlock_t reading;
    FILE *mounts;
    pid_t tracer;
    /* Files sent to the tracer, which answers them in order. */
    struct held held[MAX_HELD];
    uint64_t sent, answered, released;
};

union fd_message {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

int gate_permit(void)
{
    /* Not O_NONBLOCK: if the kernel fails to open a file for us, the command gets EPERM. */
    int fd = fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK | FAN_UNLIMITED_QUEUE,
                           O_RDONLY | O_CLOEXEC | O_LARGEFILE);

    return fd < 0 ? -errno : fd;
}

/* The gate must never wait on a server, so files on those are left to the mapping watch. */
static bool is_local_storage(const struct mntent *mount)
{
    static const char *const types[] = {"ext2",  "ext3",   "ext4",     "xfs",     "btrfs", "f2fs",
                                        "zfs",   "tmpfs",  "ramfs",    "overlay", "erofs", "vfat",
                                        "ntfs3", "rootfs", "bcachefs", "squashfs"};

    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(mount->mnt_type, types[i]) == 0)
            return !hasmntopt(mount, "noexec");
    }
    return false;
}

static void mark_mounts(const struct gatekeeper *repair)
{
    rewind(repair->mounts);
    for (const struct mntent *mount; (mount = getmntent(repair->mounts));) {
        if (is_local_storage(mount))
            fanotify_mark(repair->fanotify, FAN_MARK_ADD | FAN_MARK_MOUNT | FAN_MARK_DONT_FOLLOW,
                          GATED, repair->root, mount->mnt_dir[1] ? mount->mnt_dir + 1 : ".");
    }
}

/*
 * The kernel opens each gated file for us, which breaks any write lease on it, and waits for that
 * even if the command would not. So a data file is gated only once, before it can have a lease.
 */
static void ignore_until_executed(void *context, const char *path)
{
    const struct gatekeeper *repair = context;

    fanotify_mark(repair->fanotify, IGNORE | FAN_MARK_IGNORED_SURV_MODIFY, FAN_OPEN_PERM, AT_FDCWD,
                  path);
}

static bool may_become_code(int fd)
{
    char path[PATH_MAX] = "";
    struct stat status;

    return fstat(fd, &status) || status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH) ||
           readlink(fd_path(fd).text, path, sizeof path - 1) < 0 || strstr(basename(path), ".so");
}

/* A file that is `settled` passes freely until it is written to. */
static void allow(const struct gatekeeper *repair, int fd, bool settled)
{
    struct fanotify_response response = {fd, FAN_ALLOW};

    if (settled) {
        /* Any mark from when it was data would survive the next write. */
        fanotify_mark(repair->fanotify, FAN_MARK_REMOVE | FAN_MARK_IGNORED_MASK, GATED, fd, NULL);
        fanotify_mark(repair->fanotify, IGNORE, GATED, fd, NULL);
    }
    /* No write lease is granted while we have the file open, but the number names the event. */
    dup2(repair->root, fd);
    if (write(repair->fanotify, &response, sizeof response) < 0 && errno != ENOENT)
        _exit(1); /* Closing the group allows everything. */
    close(fd);
}

static bool send_fd(int socket, int fd)
{
    union fd_message control = {.header = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
    struct iovec byte = {"", 1};
    struct msghdr message = {.msg_iov = &byte,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};

    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

static void handle_open(struct gatekeeper *repair, int fd, pid_t opener)
{
    /* A tracer that has once been too slow gets no more time until it has caught up. */
    bool may_hold = opener != repair->tracer && repair->released == repair->answered;
    char magic[SELFMAG] = "";
    ssize_t size = pread(fd, magic, sizeof magic, 0);
    bool is_elf = memcmp(magic, ELFMAG, SELFMAG) == 0;

    if (!is_elf && !may_become_code(fd)) {
        ignore_until_executed(repair, fd_path(fd).text);
        allow(repair, fd, false);
    } else if (!is_elf) {
        allow(repair, fd, size == sizeof magic && magic[0]); /* Else a linker may be at work. */
    } else if (may_hold && repair->sent - repair->answered < MAX_HELD &&
               send_fd(repair->socket, fd)) {
        repair->held[repair->sent++ % MAX_HELD] = (struct held){fd, clock_now()};
    } else {
        allow(repair, fd, false);
    }
}

/* There are several readers, so that one that waits for a lease delays no other file. */
static void *read_opens(void *argument)
{
    struct gatekeeper *repair = argument;
    struct fanotify_event_metadata event;

    while (poll(&(struct pollfd){repair->fanotify, POLLIN, 0}, 1, -1) >= 0) {
        pthread_rwlock_rdlock(&repair->reading);
        ssize_t size = read(repair->fanotify, &event, sizeof event);
        pthread_rwlock_unlock(&repair->reading);
        if (size == sizeof event && event.fd >= 0 &&
            write(repair->opens[1], &event, sizeof event) < 0)
            break;
    }
    _exit(1);
}

static bool start_readers(struct gatekeeper *repair)
{
    pthread_t thread;
    int error = pipe(repair->opens);

    /* Each open in the pipe holds a descriptor, and the kernel denies one that it has none for. */
    fcntl(repair->opens[1], F_SETPIPE_SZ, PIPE_BUF);
    raise_file_limit();
    for (int i = 0; !error && i < READERS; i++)
        error = thread_start(&thread, read_opens, repair);
    return !error;
}

static void take_open(struct gatekeeper *repair)
{
    struct fanotify_event_metadata event;

    if (read(repair->opens[0], &event, sizeof event) == sizeof event)
        handle_open(repair, event.fd, event.pid);
}

static void release_up_to(struct gatekeeper *repair, uint64_t count, bool settled)
{
    for (; repair->released < count; repair->released++)
        allow(repair, repair->held[repair->released % MAX_HELD].fd, settled);
}

/* Returns the milliseconds until the oldest hold runs out, or -1 if there is none. */
static int release_overdue(struct gatekeeper *repair)
{
    if (repair->released == repair->sent)
        return -1;
    uint64_t waited = clock_now() - repair->held[repair->released % MAX_HELD].since;
    if (waited < HOLD_LIMIT)
        return (int)((HOLD_LIMIT - waited) / MILLISECOND) + 1;
    release_up_to(repair, repair->sent, false);
    return -1;
}

static void serve(struct gatekeeper *repair)
{
    struct pollfd sources[] = {{repair->socket, POLLIN, 0},
                               {fileno(repair->mounts), POLLPRI, 0},
                               {repair->opens[0], POLLIN, 0}};
    char answer;

    while (poll(sources, COUNT_OF(sources), release_overdue(repair)) >= 0) {
        if (sources[0].revents && read(repair->socket, &answer, 1) != 1)
            return;
        if (sources[0].revents)
            release_up_to(repair, ++repair->answered, true);
        if (sources[1].revents)
            mark_mounts(repair);
        if (sources[2].revents)
            take_open(repair);
    }
}

static void run_gate(int fanotify, int socket, pid_t command)
{
    struct gatekeeper repair = {.fanotify = fanotify,
                                .socket = socket,
                                .tracer = getppid(),
                                .reading = PTHREAD_RWLOCK_INITIALIZER};
    char path[32];

    setsid(); /* Out of reach of job control. */
    snprintf(path, sizeof path, "/proc/%d/root", command);
    repair.root = open(path, O_PATH | O_DIRECTORY);
    snprintf(path, sizeof path, "/proc/%d/mounts", command);
    repair.mounts = setmntent(path, "r");
    if (repair.root >= 0 && repair.mounts && start_readers(&repair)) {
        file_lease_each(ignore_until_executed, &repair);
        mark_mounts(&repair);
        if (write(socket, "", 1) == 1)
            serve(&repair);
    }
    fanotify_mark(fanotify, FAN_MARK_FLUSH | FAN_MARK_MOUNT, 0, AT_FDCWD, NULL);
    release_up_to(&repair, repair.sent, false);
    /* A read that our exit interrupted would deny the command its file. */
    pthread_rwlock_wrlock(&repair.reading);
    _exit(0);
}

void gate_start(struct gate *gate, int fanotify, pid_t command)
{
    int ends[2] = {-1, -1};
    char ready;

    *gate = (struct gate){-1, -1};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0)
        gate->pid = helper_fork("tbpf-gate", (const int[]){fanotify, ends[1]}, 2);
    if (gate->pid == 0)
        run_gate(fanotify, ends[1], command);
    close(fanotify);
    close_fd(&ends[1]);
    gate->socket = ends[0];
    if (read(gate->socket, &ready, 1) != 1)
        gate_stop(gate);
}

int gate_next(struct gate *gate)
{
    union fd_message control = {0};
    char data;
    struct iovec byte = {&data, 1};
    struct msghdr message = {.msg_iov = &byte,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t size = recvmsg(gate->socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    int fd = -1;

    if (size == 1 && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    else if (size == 1)
        gate_release(gate); /* We are out of descriptors. */
    else if (size == 0)
        gate_stop(gate);
    return fd;
}

void gate_release(const struct gate *gate)
{
    send(gate->socket, "", 1, MSG_NOSIGNAL);
}

void gate_stop(struct gate *gate)
{
    close_fd(&gate->socket);
    if (gate->pid > 0)
        child_wait(gate->pid);
    gate->pid = -1;
}
