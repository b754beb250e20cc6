/* Which file each process has had at which address, kept past its exit. */
#ifndef LOADER_SYMBOLS_SPACES_H
#define LOADER_SYMBOLS_SPACES_H

#include "bpf/sched_record.h"
#include "loader/symbols/binaries.h"

/* Starts zeroed. */
struct spaces {
    struct table by_pid; /* the least recently used first */
    struct binaries binaries;
    size_t bytes;
    uint64_t doubted_at;
};

/* What lies at an address in a process. */
struct location {
    const char *path;      /* NULL if no file does */
    struct binary *binary; /* NULL if it cannot be read */
    uint64_t address;      /* as the binary has it, or else the offset in the file */
    uid_t user;            /* the process's when it was last seen alive, or -1 */
};

/* A mapping_visitor, for those that a watch hears of. */
void spaces_add(void *context, const struct mapping *mapping);
/* The watch has missed some. */
void spaces_doubt(struct spaces *spaces);
/* Reads /proc, unless it has for this serial number. */
void spaces_scan(struct spaces *spaces, pid_t pid, uint32_t serial);

/* As it was when the stack was taken. The path is valid until the next call. */
struct location spaces_locate(struct spaces *spaces, const struct stack_record *stack,
                              uint64_t address);
void spaces_free(struct spaces *spaces);

#endif
