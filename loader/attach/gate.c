#include "loader/attach/gate.h"

#include "lib/base/units.h"
#include "loader/os/files.h"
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

struct held_open {
    int fd;
    uint64_t since;
};

struct gate_server {
    int fanotify, socket, root;
    int opens[2]; /* a pipe from the readers */
    pthread_rwlock_t reading;
    FILE *mounts;
    pid_t tracer;
    /* Files sent to the tracer, which answers them in order. */
    struct held_open held[MAX_HELD];
    uint64_t sent, answered, released;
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

static void mark_mounts(const struct gate_server *server)
{
    rewind(server->mounts);
    for (const struct mntent *mount; (mount = getmntent(server->mounts));) {
        if (is_local_storage(mount))
            fanotify_mark(server->fanotify, FAN_MARK_ADD | FAN_MARK_MOUNT | FAN_MARK_DONT_FOLLOW,
                          GATED, server->root, mount->mnt_dir[1] ? mount->mnt_dir + 1 : ".");
    }
}

/*
 * The kernel opens each gated file for us, which breaks any write lease on it, and waits for that
 * even if the command would not. So a data file is gated only once, before it can have a lease.
 */
static void ignore_until_executed(void *context, const char *path)
{
    const struct gate_server *server = context;

    fanotify_mark(server->fanotify, IGNORE | FAN_MARK_IGNORED_SURV_MODIFY, FAN_OPEN_PERM, AT_FDCWD,
                  path);
}

static bool may_become_code(int fd)
{
    struct string path = link_target(fd_path(fd).text);
    struct stat status;

    return fstat(fd, &status) || status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH) || !*path.text ||
           strstr(basename(path.text), ".so");
}

/* A file that is `settled` passes freely until it is written to. */
static void allow(const struct gate_server *server, int fd, bool settled)
{
    struct fanotify_response response = {fd, FAN_ALLOW};

    if (settled) {
        /* Any mark from when it was data would survive the next write. */
        fanotify_mark(server->fanotify, FAN_MARK_REMOVE | FAN_MARK_IGNORED_MASK, GATED, fd, NULL);
        fanotify_mark(server->fanotify, IGNORE, GATED, fd, NULL);
    }
    /* No write lease is granted while we have the file open, but the number names the event. */
    dup2(server->root, fd);
    if (write(server->fanotify, &response, sizeof response) < 0 && errno != ENOENT)
        _exit(1); /* Closing the group allows everything. */
    close(fd);
}

static void handle_open(struct gate_server *server, int fd, pid_t opener)
{
    /* A tracer that has once been too slow gets no more time until it has caught up. */
    bool may_hold = opener != server->tracer && server->released == server->answered;
    char magic[SELFMAG] = "";
    ssize_t size = pread(fd, magic, sizeof magic, 0);
    bool is_elf = memcmp(magic, ELFMAG, SELFMAG) == 0;

    if (!is_elf && !may_become_code(fd)) {
        ignore_until_executed(server, fd_path(fd).text);
        allow(server, fd, false);
    } else if (!is_elf) {
        allow(server, fd,
              size == sizeof magic &&
                  magic[0]); /* A file that is still short or zeroed may be a linker's output. */
    } else if (may_hold && server->sent - server->answered < MAX_HELD &&
               send_with_fds(server->socket, "", 1, &fd, 1)) {
        server->held[server->sent++ % MAX_HELD] = (struct held_open){fd, clock_now()};
    } else {
        allow(server, fd, false);
    }
}

/* There are several readers, so that one that waits for a lease delays no other file. */
static void *read_opens(void *argument)
{
    struct gate_server *server = argument;
    struct fanotify_event_metadata event;

    while (poll(&(struct pollfd){server->fanotify, POLLIN, 0}, 1, -1) >= 0) {
        pthread_rwlock_rdlock(&server->reading);
        ssize_t size = read(server->fanotify, &event, sizeof event);
        pthread_rwlock_unlock(&server->reading);
        if (size == sizeof event && event.fd >= 0 &&
            write(server->opens[1], &event, sizeof event) < 0)
            break;
    }
    _exit(1);
}

static bool start_readers(struct gate_server *server)
{
    pthread_t thread;
    int error = pipe(server->opens);

    /* Each open in the pipe holds a descriptor, and the kernel denies one that it has none for. */
    fcntl(server->opens[1], F_SETPIPE_SZ, PIPE_BUF);
    raise_file_limit();
    for (int i = 0; !error && i < READERS; i++)
        error = thread_start(&thread, read_opens, server);
    return !error;
}

static void take_open(struct gate_server *server)
{
    struct fanotify_event_metadata event;

    if (read(server->opens[0], &event, sizeof event) == sizeof event)
        handle_open(server, event.fd, event.pid);
}

static void release_up_to(struct gate_server *server, uint64_t count, bool settled)
{
    for (; server->released < count; server->released++)
        allow(server, server->held[server->released % MAX_HELD].fd, settled);
}

/* Returns the milliseconds until the oldest hold runs out, or -1 if there is none. */
static int release_overdue(struct gate_server *server)
{
    if (server->released == server->sent)
        return -1;
    uint64_t waited = clock_now() - server->held[server->released % MAX_HELD].since;
    if (waited < HOLD_LIMIT)
        return (int)((HOLD_LIMIT - waited) / MILLISECOND) + 1;
    release_up_to(server, server->sent, false);
    return -1;
}

static void serve(struct gate_server *server)
{
    struct pollfd sources[] = {{server->socket, POLLIN, 0},
                               {fileno(server->mounts), POLLPRI, 0},
                               {server->opens[0], POLLIN, 0}};
    char answer;

    while (poll(sources, COUNT_OF(sources), release_overdue(server)) >= 0) {
        if (sources[0].revents && read(server->socket, &answer, 1) != 1)
            return;
        if (sources[0].revents)
            release_up_to(server, ++server->answered, true);
        if (sources[1].revents)
            mark_mounts(server);
        if (sources[2].revents)
            take_open(server);
    }
}

static void run_gate(int fanotify, int socket, pid_t command)
{
    struct gate_server server = {.fanotify = fanotify,
                                 .socket = socket,
                                 .tracer = getppid(),
                                 .reading = PTHREAD_RWLOCK_INITIALIZER};

    setsid(); /* Out of reach of job control. */
    server.root = open(proc_path(command, "root").text, O_PATH | O_DIRECTORY);
    server.mounts = setmntent(proc_path(command, "mounts").text, "r");
    if (server.root >= 0 && server.mounts && start_readers(&server)) {
        file_lease_each(ignore_until_executed, &server);
        mark_mounts(&server);
        if (write(socket, "", 1) == 1)
            serve(&server);
    }
    fanotify_mark(fanotify, FAN_MARK_FLUSH | FAN_MARK_MOUNT, 0, AT_FDCWD, NULL);
    release_up_to(&server, server.sent, false);
    /* A read that our exit interrupted would deny the command its file. */
    pthread_rwlock_wrlock(&server.reading);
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
    int fds[MAX_SENT_FDS];
    ssize_t size = receive_with_fds(gate->socket, &(char){0}, 1, MSG_DONTWAIT, fds);

    if (size == 1 && fds[0] < 0)
        gate_release(gate); /* We are out of descriptors. */
    else if (size == 0)
        gate_stop(gate);
    return fds[0];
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
