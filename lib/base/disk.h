/* How much of a file system we may fill. */
#ifndef LIB_BASE_DISK_H
#define LIB_BASE_DISK_H

#include <stdint.h>

struct disk {
    uint64_t free;    /* UINT64_MAX if the file system does not say */
    uint64_t reserve; /* to be left for others */
};

struct disk disk_of(int fd);

#endif
