#include "loader/attach/gate.h"

#include "lib/base/units.h"
#include "loader/system.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/socket.h>
#include <unistd.h>

#define HOLD_LIMIT (800 * MILLISECOND)
#define MAX_HELD 64

struct held {
    int fd;
    uint64_t since;
};

struct gatekeeper {
    int fanotify, socket, root;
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

static void mark_mounts(const struct gatekeeper *keeper)
{
    rewind(keeper->mounts);
    for (const struct mntent *mount; (mount = getmntent(keeper->mounts));) {
        if (is_local_storage(mount))
            fanotify_mark(keeper->fanotify, FAN_MARK_ADD | FAN_MARK_MOUNT | FAN_MARK_DONT_FOLLOW,
                          FAN_OPEN_PERM, keeper->root,
                          mount->mnt_dir[1] ? mount->mnt_dir + 1 : ".");
    }
}

/* A file that is `settled` passes freely until it is written to. */
static void allow(const struct gatekeeper *keeper, int fd, bool settled)
{
    const unsigned ignore = FAN_MARK_ADD | FAN_MARK_IGNORED_MASK | FAN_MARK_EVICTABLE;
    struct fanotify_response response = {fd, FAN_ALLOW};

    if (settled)
        fanotify_mark(keeper->fanotify, ignore, FAN_OPEN_PERM, fd, NULL);
    if (write(keeper->fanotify, &response, sizeof response) < 0 && errno != ENOENT)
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

static void handle_open(struct gatekeeper *keeper, int fd, pid_t opener)
{
    /* A tracer that has once been too slow gets no more time until it has caught up. */
    bool may_hold = opener != keeper->tracer && keeper->released == keeper->answered;
    char magic[SELFMAG] = "";
    ssize_t size = pread(fd, magic, sizeof magic, 0);

    if (memcmp(magic, ELFMAG, SELFMAG) != 0)
        allow(keeper, fd, size == sizeof magic && magic[0]); /* Else a linker may be at work. */
    else if (may_hold && keeper->sent - keeper->answered < MAX_HELD && send_fd(keeper->socket, fd))
        keeper->held[keeper->sent++ % MAX_HELD] = (struct held){fd, clock_now()};
    else
        allow(keeper, fd, false);
}

static void read_opens(struct gatekeeper *keeper)
{
    struct fanotify_event_metadata events[16];
    ssize_t size = read(keeper->fanotify, events, sizeof events);

    for (ssize_t i = 0; i < size / (ssize_t)sizeof *events; i++) {
        if (events[i].fd >= 0)
            handle_open(keeper, events[i].fd, events[i].pid);
    }
}

static void release_up_to(struct gatekeeper *keeper, uint64_t count, bool settled)
{
    for (; keeper->released < count; keeper->released++)
        allow(keeper, keeper->held[keeper->released % MAX_HELD].fd, settled);
}

/* Returns the milliseconds until the oldest hold runs out, or -1 if there is none. */
static int release_overdue(struct gatekeeper *keeper)
{
    if (keeper->released == keeper->sent)
        return -1;
    uint64_t waited = clock_now() - keeper->held[keeper->released % MAX_HELD].since;
    if (waited < HOLD_LIMIT)
        return (int)((HOLD_LIMIT - waited) / MILLISECOND) + 1;
    release_up_to(keeper, keeper->sent, false);
    return -1;
}

static void serve(struct gatekeeper *keeper)
{
    struct pollfd sources[] = {{keeper->socket, POLLIN, 0},
                               {fileno(keeper->mounts), POLLPRI, 0},
                               {keeper->fanotify, POLLIN, 0}};
    char answer;

    while (poll(sources, COUNT_OF(sources), release_overdue(keeper)) >= 0) {
        if (sources[0].revents && read(keeper->socket, &answer, 1) != 1)
            return;
        if (sources[0].revents)
            release_up_to(keeper, ++keeper->answered, true);
        if (sources[1].revents)
            mark_mounts(keeper);
        if (sources[2].revents)
            read_opens(keeper);
    }
}

static void run_gate(int fanotify, int socket, pid_t command)
{
    struct gatekeeper keeper = {.fanotify = fanotify, .socket = socket, .tracer = getppid()};
    char path[32];

    setsid(); /* Out of reach of job control. */
    snprintf(path, sizeof path, "/proc/%d/root", command);
    keeper.root = open(path, O_PATH | O_DIRECTORY);
    snprintf(path, sizeof path, "/proc/%d/mounts", command);
    keeper.mounts = setmntent(path, "r");
    if (keeper.root >= 0 && keeper.mounts) {
        mark_mounts(&keeper);
        if (write(socket, "", 1) == 1)
            serve(&keeper);
    }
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
