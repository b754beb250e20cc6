#include "loader/attach/file_watch.h"

#include "lib/base/units.h"
#include "loader/os/system.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#define LOOK_EVERY (90 * MILLISECOND)
#define MAX_VERSIONS 4096
#define CHANGES (IN_CREATE | IN_MOVED_TO | IN_CLOSE_WRITE | IN_ONLYDIR)

struct lookup {
    const char *path;
    int inotify;
    struct file_stamp stamp; /* of the current file, and then of what was found */
    int error, fd;           /* the latter is opened only for another file */
    char resolved[PATH_MAX];
};

void file_watch_open(struct file_watch *watch, const char *path)
{
    *watch = (struct file_watch){.path = path,
                                 .inotify = path ? inotify_init1(IN_CLOEXEC | IN_NONBLOCK) : -1};
}

bool file_watch_is_due(struct file_watch *watch)
{
    _Alignas(struct inotify_event) char events[4096];
    bool is_due = clock_now() - watch->looked_at >= LOOK_EVERY;

    for (ssize_t size;
         watch->inotify >= 0 && (size = read(watch->inotify, events, sizeof events)) > 0;) {
        for (const char *at = events; at < events + size;) {
            const struct inotify_event *event = (const void *)at;

            is_due |= event->len && watch->path &&
                      (strstr(watch->path, event->name) || strstr(watch->resolved, event->name));
            at += sizeof *event + event->len;
        }
    }
    return watch->path && is_due;
}

static void watch_folders(int inotify, const char *path)
{
    char folder[PATH_MAX];

    snprintf(folder, sizeof folder, "%s%s", *path == '/' ? "" : "./", path);
    for (char *slash; (slash = strrchr(folder, '/')); *slash = 0) {
        slash[1] = 0;
        inotify_add_watch(inotify, folder, CHANGES);
    }
}

static void look_up(void *argument)
{
    struct lookup *lookup = argument;
    struct file_stamp before = lookup->stamp;

    lookup->error = stamp_of(lookup->path, &lookup->stamp);
    if (!lookup->error && before.device == lookup->stamp.device &&
        before.inode == lookup->stamp.inode)
        return;
    /* Also while there is no file, since the folders that will hold it may be new. */
    watch_folders(lookup->inotify, lookup->path);
    if (lookup->error || !realpath(lookup->path, lookup->resolved))
        return;
    watch_folders(lookup->inotify, lookup->resolved);
    lookup->fd = open_regular(lookup->path, &lookup->stamp);
    lookup->error = lookup->fd < 0 ? lookup->fd : 0;
}

static void discard(void *argument)
{
    close_fd(&((struct lookup *)argument)->fd);
}

static int add_version(struct file_watch *watch, struct lookup *lookup)
{
    struct file_version *version =
        file_watch_find(watch, lookup->stamp.device, lookup->stamp.inode);

    if (!version && table_count(&watch->versions) >= MAX_VERSIONS)
        return -E2BIG;
    if (!version) {
        version = table_add_new(&watch->versions, sizeof *version, &lookup->fd, sizeof lookup->fd);
        if (!version)
            return -ENOMEM;
        version->fd = lookup->fd;
        lookup->fd = -1;
    }
    version->stamp = lookup->stamp;
    memcpy(watch->resolved, lookup->resolved, sizeof watch->resolved);
    watch->current = version;
    return 0;
}

int file_watch_look(struct file_watch *watch)
{
    struct lookup lookup = {.path = watch->path, .inotify = watch->inotify, .fd = -1};

    if (watch->current)
        lookup.stamp = watch->current->stamp;
    watch->looked_at = clock_now();
    int error = run_with_timeout(look_up, discard, &lookup, sizeof lookup);
    if (error)
        return error;
    if (lookup.fd >= 0)
        error = add_version(watch, &lookup);
    else if (lookup.error != -ENOENT && lookup.error != -ENOTDIR && lookup.error != -ENOEXEC &&
             lookup.error != -EAGAIN)
        error = lookup.error;
    close_fd(&lookup.fd);
    return error;
}

struct file_version *file_watch_find(const struct file_watch *watch, uint64_t device,
                                     uint64_t inode)
{
    TABLE_EACH (&watch->versions, struct file_version, version) {
        if (version->stamp.inode == inode && (!device || version->stamp.device == device))
            return version;
    }
    return NULL;
}

void file_watch_forget(struct file_watch *watch, const struct file_stamp *stamp)
{
    struct file_version *version = file_watch_find(watch, stamp->device, stamp->inode);

    if (!version || version == watch->current)
        return;
    close_fd(&version->fd);
    table_delete(&watch->versions, version);
}

void file_watch_close(struct file_watch *watch)
{
    TABLE_EACH (&watch->versions, struct file_version, version)
        close_fd(&version->fd);
    table_free(&watch->versions);
    close_fd(&watch->inotify);
}
