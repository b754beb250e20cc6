/* The names that JIT compilers give their code in /tmp/perf-PID.map. */
#ifndef LOADER_SYMBOLS_PERF_MAP_H
#define LOADER_SYMBOLS_PERF_MAP_H

#include "bpf/sched_record.h"
#include "lib/base/table.h"
#include "loader/symbols/symbols.h"

#include <sys/types.h>

/* Starts zeroed. */
struct perf_maps {
    struct table by_process;
    size_t bytes;
};

/* Valid until the next call, or NULL. `user` is the process's, in case that has gone. */
const struct symbol *perf_maps_find(struct perf_maps *maps, const struct stack_record *stack,
                                    uid_t user, uint64_t address);
void perf_maps_free(struct perf_maps *maps);

#endif
