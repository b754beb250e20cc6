/*
 * Usage: queries REQUESTS. A request is 8 markers: three spans, and two arguments. Each has its own
 * id and one of 200 statements, and one statement is slow.
 */
#include "workload.h"

#include <tracebpf.h>

#define STATEMENTS 200
#define MARKERS_A_REQUEST 8

static char statements[STATEMENTS][64];

static void execute(uint64_t id)
{
    TRACEBPF_SCOPE("span_execute");
    TRACEBPF_ARG_STR("sql", statements[id % STATEMENTS]);
    for (uint64_t end = id % STATEMENTS ? 0 : now() + 20000; end && now() < end;)
        continue;
}

static void serve(uint64_t pairs)
{
    for (uint64_t id = 0; id < 2 * pairs / MARKERS_A_REQUEST; id++) {
        TRACEBPF_SCOPE("span_request");
        TRACEBPF_ARG_INT("id", id);
        TRACEBPF_BEGIN("span_parse");
        TRACEBPF_END();
        execute(id);
    }
}

int main(int argc, char **argv)
{
    for (int i = 0; i < STATEMENTS; i++)
        snprintf(statements[i], sizeof statements[i], "SELECT name FROM table_%d WHERE id = ?", i);
    return time_pairs(serve, MARKERS_A_REQUEST / 2 * number_argument(argc, argv, 1));
}
