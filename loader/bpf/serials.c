#include "loader/bpf/program.h"

#include "lib/base/array.h"
#include "lib/base/units.h"
#include "loader/os/log.h"

#include <bpf/bpf.h>
#include <inttypes.h>
#include <stdlib.h>

#define LAST_SERIAL \
    UINT64_C(0xf0000000) /* leaves numbers for as long as the tracer may be stopped */
#define MAX_STEPS (2 * (MAX_THREADS + MAX_PROCESSES)) /* a walk restarts if its key is deleted */

/* Returns how many it has written. */
static size_t list_in_use(const struct program *program, uint64_t serials[MAX_STEPS])
{
    struct traced_thread thread;
    struct traced_process process;
    uint64_t task;
    uint32_t pid;
    size_t count = 0;

    for (void *key = NULL;
         count < MAX_STEPS && !bpf_map_get_next_key(program->processes, key, &pid); key = &pid)
        serials[count++] = program_is_target(program, (pid_t)pid, &process) ? process.serial : 0;
    for (void *key = NULL; count < MAX_STEPS && !bpf_map_get_next_key(program->threads, key, &task);
         key = &task)
        serials[count++] =
            bpf_map_lookup_elem(program->threads, &task, &thread) ? 0 : thread.record.thread;
    return count;
}

/* It takes the middle half of the widest gap, away from tasks that have only just exited. */
void serials_renew(struct program *program)
{
    uint64_t latest = program->shared->serial;
    uint64_t *serials = latest >= (program->serials_end ?: LAST_SERIAL)
                            ? calloc(MAX_STEPS + 3, sizeof *serials)
                            : NULL;

    if (!serials)
        return;

    size_t count = list_in_use(program, serials), widest = 0;
    serials[count++] = 0;
    serials[count++] = latest;
    serials[count++] = LAST_SERIAL;
    qsort(serials, count, sizeof *serials, compare_uint64);
    for (size_t i = 1; i + 1 < count; i++) {
        if (serials[i + 1] - serials[i] > serials[widest + 1] - serials[widest])
            widest = i;
    }

    uint64_t quarter = (serials[widest + 1] - serials[widest]) / 4;
    program->shared->serial = serials[widest] + quarter;
    program->serials_end = serials[widest + 1] - quarter;
    log_debug("serial numbers go on from %" PRIu64, serials[widest] + quarter);
    free(serials);
}
