/*
 * The path of -x, and every file that has been there since the trace began. A deployment can rename
 * a file over it, switch a symbolic link, replace a folder or mount something, so the path is
 * looked up afresh: at once if inotify shows a change along it, and otherwise a few times a second.
 */
#pragma once

#include "lib/base/table.h"
#include "loader/os/files.h"

#include <limits.h>

struct file_version {
    struct table_node node;
    struct file_stamp stamp;
    int fd;              /* keeps its inode from being reused */
    uint64_t covered_at; /* from when every process that maps it is seen; the caller's to set */
};

struct file_watch {
    const char *path; /* NULL if there is none to watch, or no longer */
    char resolved[PATH_MAX];
    int inotify;
    uint64_t looked_at;
    struct table versions;
    struct file_version *current;
};

void file_watch_open(struct file_watch *watch, const char *path);

/* Reads inotify's events, and returns whether it is time to look again. */
bool file_watch_is_due(struct file_watch *watch);
/* Updates `current`. Returns 0, also if the path names no file now, or a negative errno. */
int file_watch_look(struct file_watch *watch);

/* A `device` of 0 stands for any. Returns NULL if no such file has been at the path. */
struct file_version *file_watch_find(const struct file_watch *watch, uint64_t device,
                                     uint64_t inode);

/* For a file that is gone for good. Does nothing if it was never at the path. */
void file_watch_forget(struct file_watch *watch, const struct file_stamp *stamp);

void file_watch_close(struct file_watch *watch);
