/* How much of a file system we may fill, and scratch files that keep within that. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct disk {
    uint64_t free;    /* UINT64_MAX if the file system does not say */
    uint64_t reserve; /* to be left for others */
};

struct disk disk_of(int fd);

/* A file with no name. This and the next return a negative errno if they fail. */
int disk_open_scratch(void);
int disk_append(int fd, const void *data, size_t size);
