/* Opens an output file without harm to another file, or to a recording that is there already. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#define OLD_SUFFIX ".old"

struct created {
    int fd, folder;
    char name[NAME_MAX + 1]; /* in that folder, after following any links */
    bool is_new, holds_capture;
};

/*
 * Does not truncate. Returns 0 or a negative errno: -ELOOP for another user's symbolic link,
 * -EEXIST for another user's file in a shared folder, and -ETXTBSY for a program or a library.
 */
int create_file(struct created *file, const char *path);

/* Keeps other runs from writing a regular file until it is closed. Fails if one is writing it. */
bool create_lock(struct created *file);

/* Whether create_keep_old() would replace the file behind `fd`. */
bool create_old_is(const struct created *file, int fd);
/* Renames the file to NAME.old, and puts a new one behind its descriptor. Returns as above. */
int create_keep_old(struct created *file);

/* With `undo`, removes a file that is new. Returns 0 or a negative errno. */
int create_close(struct created *file, bool undo);
