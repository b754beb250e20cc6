/* Opens an output file without letting another user's symbolic link choose it. */
#ifndef LOADER_OUTPUTS_CREATE_H
#define LOADER_OUTPUTS_CREATE_H

#include <limits.h>
#include <stdbool.h>

struct created {
    int fd;
    int folder; /* set only if the file is new */
    char name[NAME_MAX + 1];
};

/*
 * Does not truncate. Returns 0 or a negative errno: -ELOOP for an untrusted link, and -EEXIST for
 * another user's file in a shared folder.
 */
int create_file(struct created *file, const char *path);

/* With `undo`, removes a file that is new. Returns 0 or a negative errno. */
int create_close(struct created *file, bool undo);

#endif
