/* A stack as text: a line for each frame, innermost first. */
#pragma once

#include "bpf/sched_record.h"
#include "lib/base/table.h"
#include "lib/model/event.h"
#include "loader/os/proc.h"
#include "loader/symbols/helper.h"
#include "loader/symbols/symbols.h"

#include <sys/types.h>

/* binaries.c: the files that stacks pass through. Each is opened once, and read by the helper. */
/* Starts zeroed. Only one thread may use it. */
struct binaries {
    struct table by_stamp;
    struct helper helper;
};

/* The file behind the mapping, or NULL if it is out of reach, no ELF file, or one too many. */
struct binary *binaries_get(struct binaries *binaries, const struct mapping *mapping);
/* Turns an offset in the file into the address that its tables use. */
bool binary_address(const struct binary *binary, uint64_t offset, uint64_t *address);
/* Likewise for a variable's address in the process that has `code`. Fails if it is elsewhere. */
bool binary_data_address(const struct binary *binary, const struct mapping *code, uint64_t loaded,
                         uint64_t *address);
/* A lookup_reply and its strings, valid until the next call. Empty if the helper fails. */
struct text binaries_look_up(struct binaries *binaries, struct binary *binary, uint64_t address);
/* Keeps a binary through the next sweep. */
void binary_mark_in_use(struct binary *binary);
/* Closes the others, if some are deleted or there are many. Returns whether it has. */
bool binaries_sweep(struct binaries *binaries);
void binaries_free(struct binaries *binaries);

/* spaces.c: which file each process has had at which address, kept past its exit. */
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

/* A mapping_visitor, for the mappings that a watch reports. */
void spaces_add(void *context, const struct mapping *mapping);
/* The watch has missed some. */
void spaces_doubt(struct spaces *spaces);
/* Reads /proc, unless it has for this serial number. */
void spaces_scan(struct spaces *spaces, pid_t pid, uint32_t serial);

/* As it was when the stack was taken. The path is valid until the next call. */
struct location spaces_locate(struct spaces *spaces, const struct stack_record *stack,
                              uint64_t address);
/* Gives only a binary and an address, if that is in the variables of one. */
struct location spaces_locate_data(struct spaces *spaces, const struct stack_record *stack,
                                   uint64_t address);
/* Forgets the processes that had gone by `time`. Returns as binaries_sweep(). */
bool spaces_sweep(struct spaces *spaces, uint64_t time);
void spaces_free(struct spaces *spaces);

/* perf_map.c: the names that JIT compilers give their code in /tmp/perf-PID.map. */
/* Starts zeroed. */
struct perf_maps {
    struct table by_process;
    size_t bytes;
};

/* Valid until the next call, or NULL. `user` is the process's, in case that has gone. */
const struct symbol *perf_maps_find(struct perf_maps *maps, const struct stack_record *stack,
                                    uid_t user, uint64_t address);
/* Forgets those of the processes that had gone by `time`. */
void perf_maps_sweep(struct perf_maps *maps, uint64_t time);
void perf_maps_free(struct perf_maps *maps);

struct stack_text {
    size_t size;
    bool is_full;
    char data[MAX_STACK_BYTES];
};

/* Starts zeroed. */
struct describer {
    struct spaces spaces;
    struct perf_maps perf_maps;
    struct symbols kernel; /* which its user adds */
    struct table cache;    /* of frames, by binary and address */
    size_t cached_bytes;
    struct stack_text text;
};

/* Valid until the next call. May wait for files. */
struct text describe_stack(struct describer *describer, const struct stack_record *stack);
/* The variable at an address in the stack's process, or else that address. Keeps the last text. */
struct string describe_variable(struct describer *describer, const struct stack_record *stack,
                                uint64_t address);
/* Frees what only processes that had gone by `time` needed. No earlier stack of theirs may follow.
 */
void describer_sweep(struct describer *describer, uint64_t time);
void describer_free(struct describer *describer);
