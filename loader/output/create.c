#include "loader/output/create.h"

#include "lib/formats/capture/capture.h"
#include "lib/formats/formats.h"
#include "loader/os/system.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#define MAX_LINKS 40

/* A path is taken one name at a time, so that each link can be judged before it is followed. */
struct path_walk {
    int folder;
    char rest[PATH_MAX];
    int links;
};

static bool is_in_proc(int folder)
{
    struct statfs system;

    return fstatfs(folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

static int take_name(struct path_walk *walk, char *name)
{
    const char *from = walk->rest + strspn(walk->rest, "/");
    size_t size = strcspn(from, "/");

    if (walk->rest[0] == '/') {
        close_fd(&walk->folder);
        walk->folder = open("/", O_PATH | O_CLOEXEC);
    }
    if (size > NAME_MAX)
        return -ENAMETOOLONG;
    snprintf(name, NAME_MAX + 1, "%.*s", (int)size, from);
    from += size;
    if (size == 0 || (*from && !from[strspn(from, "/")]))
        return -EISDIR;
    from += strspn(from, "/");
    memmove(walk->rest, from, strlen(from) + 1);
    return 0;
}

static bool is_trusted(uid_t owner)
{
    return owner == 0 || owner == geteuid();
}

static int follow(struct path_walk *walk, int link, uid_t owner)
{
    char target[2 * PATH_MAX];
    ssize_t size = readlinkat(link, "", target, PATH_MAX - 1);

    if (!is_trusted(owner) || ++walk->links > MAX_LINKS)
        return -ELOOP;
    if (size < 0)
        return -errno;
    snprintf(target + size, sizeof target - (size_t)size, "%s%s", walk->rest[0] ? "/" : "",
             walk->rest);
    if (strlen(target) >= sizeof walk->rest)
        return -ENAMETOOLONG;
    memcpy(walk->rest, target, strlen(target) + 1);
    return 0;
}

static int open_new(struct created *file, int folder)
{
    file->fd = openat(folder, file->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    file->is_new = file->fd >= 0;
    return file->is_new ? 0 : -errno;
}

/* Some file systems show every file as executable, so that bit counts only with an unknown name. */
static bool is_program(const struct created *file, const struct stat *status, const char *start)
{
    return memcmp(start, ELFMAG, SELFMAG) == 0 || memcmp(start, "#!", 2) == 0 ||
           (status->st_mode & S_IXUSR && !format_for_path(file->name) && !file->holds_capture);
}

/* Reads first, since even to open a traced program for writing takes its probes off. */
static int open_existing(struct created *file, int handle, const struct stat *status)
{
    if (S_ISREG(status->st_mode) && status->st_size) {
        char start[sizeof CAPTURE_MAGIC] = "";
        gzFile content = gzopen(fd_path(handle).text, "rbe");

        gzread(content, start, sizeof start - 1);
        gzclose(content);
        file->holds_capture =
            strcmp(start, CAPTURE_MAGIC) == 0 || format_for_path(file->name) == &capture_format;
        if (is_program(file, status, start))
            return -ETXTBSY;
    }
    file->fd = open(fd_path(handle).text, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    return file->fd < 0 ? -errno : 0;
}

/* In a folder such as /tmp, anyone can plant a file under the name, and then read the trace. */
static bool is_planted(int folder, uid_t owner)
{
    const mode_t shared = S_ISVTX | S_IWOTH;
    struct stat status;

    return !is_trusted(owner) && fstat(folder, &status) == 0 && (status.st_mode & shared) == shared;
}

static int step(struct created *file, struct path_walk *walk)
{
    /* Links in /proc, as behind /dev/stdout, lead to things that have no path. */
    int flags = O_PATH | O_CLOEXEC | (is_in_proc(walk->folder) ? 0 : O_NOFOLLOW);
    int next = openat(walk->folder, file->name, flags);
    struct stat status;
    int error = 0;

    if (next < 0)
        return errno == ENOENT && !walk->rest[0] ? open_new(file, walk->folder) : -errno;
    if (fstat(next, &status)) {
        error = -errno;
    } else if (S_ISLNK(status.st_mode)) {
        error = follow(walk, next, status.st_uid);
    } else if (walk->rest[0]) {
        close(walk->folder);
        walk->folder = next;
        return 0;
    } else if (is_planted(walk->folder, status.st_uid)) {
        error = -EEXIST;
    } else {
        error = open_existing(file, next, &status);
    }
    close(next);
    return error;
}

int create_file(struct created *file, const char *path)
{
    struct path_walk walk = {.folder = open(".", O_PATH | O_CLOEXEC)};
    int error = walk.folder < 0 && path[0] != '/' ? -errno : 0;

    *file = (struct created){.fd = -1, .folder = -1};
    if (snprintf(walk.rest, sizeof walk.rest, "%s", path) >= (int)sizeof walk.rest)
        error = -ENAMETOOLONG;
    while (!error && file->fd < 0) {
        error = take_name(&walk, file->name);
        if (!error)
            error = step(file, &walk);
    }
    file->folder = walk.folder;
    return error;
}

static bool is_named(int fd, int folder, const char *name)
{
    struct stat opened, named;

    return fstat(fd, &opened) == 0 && fstatat(folder, name, &named, 0) == 0 &&
           is_same_inode(&opened, &named);
}

/* A run that has renamed the file since we opened it holds its lock on the new one. */
bool create_lock(struct created *file)
{
    bool is_ours = (flock(file->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
                   is_named(file->fd, file->folder, file->name);

    file->is_new &= is_ours; /* or undoing would remove the other run's file */
    return is_ours;
}

bool create_old_is(const struct created *file, int fd)
{
    return is_named(fd, file->folder, string_format("%s" OLD_SUFFIX, file->name).text);
}

int create_keep_old(struct created *file)
{
    struct created fresh = *file;

    if (renameat(file->folder, file->name, file->folder,
                 string_format("%s" OLD_SUFFIX, file->name).text))
        return -errno;
    int error = open_new(&fresh, file->folder);
    if (!error && !create_lock(&fresh))
        error = -EEXIST;
    if (!error && dup3(fresh.fd, file->fd, O_CLOEXEC) < 0)
        error = -errno;
    close_fd(&fresh.fd);
    file->is_new = !error;
    return error;
}

int create_close(struct created *file, bool undo)
{
    int error = file->fd >= 0 && close(file->fd) ? -errno : 0;

    if (undo && file->is_new)
        unlinkat(file->folder, file->name, 0);
    file->fd = -1;
    close_fd(&file->folder);
    return error;
}
