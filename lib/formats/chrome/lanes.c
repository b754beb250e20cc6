/* The processes and threads of a foreign trace, whose ids may be any number or string. */
#include "lib/formats/chrome/import.h"

#include <errno.h>

/* Leaves room above for every id that we may have to make up. */
#define MAX_KEPT_ID (UINT32_MAX - 2 * MAX_LANES - 1)

void lanes_rename(struct task *task, struct text name)
{
    char buffer[LANE_NAME_MAX];
    char *cursor = task->name;

    task->name_size = (uint8_t)text_copy(&cursor, text_cut(name, sizeof buffer, buffer)).size;
}

/* The top bit tells a hash from an id that is kept. */
static uint64_t key_of(struct text id)
{
    uint64_t number = 0;

    if (!id.data || (value_id(id, &number) && number <= MAX_KEPT_ID))
        return number;
    return value_hash(0, id) | UINT64_C(1) << 63;
}

/* A new task is the first member of `size` zeroed bytes. */
static struct task *get_task(struct import *import, struct table *table, uint64_t parent,
                             struct text id, size_t size)
{
    const uint64_t key[] = {parent, key_of(id)};
    struct task *task = table_find(table, key, sizeof key);

    if (task || table_count(table) == MAX_LANES)
        return task;
    task = calloc(1, size);
    if (task) {
        task->key.parent = parent;
        task->key.id = key[1];
    }
    if (!task || !table_add(table, task, &task->key, sizeof task->key)) {
        free(task);
        import_fail(import, -ENOMEM);
        return NULL;
    }
    task->serial = (uint32_t)table_count(table);
    task->renumbered = key[1] > MAX_KEPT_ID;
    task->number = task->renumbered ? ++import->renumbered : (uint32_t)key[1];
    if (task->renumbered)
        lanes_rename(task, id);
    else if (task->number > import->highest_id)
        import->highest_id = task->number;
    return task;
}

struct task *lanes_process(struct import *import)
{
    struct text pid = import->fields.value[FIELD_PID];

    return get_task(import, &import->processes, 0, pid, sizeof(struct task));
}

/* An event with no tid is on its process's main thread. */
struct lane *lanes_thread(struct import *import)
{
    const struct text *value = import->fields.value;
    struct text tid = value[FIELD_TID].data ? value[FIELD_TID] : value[FIELD_PID];
    struct lane *lane = import->recent_lane;
    bool same_process = lane && lane->process->key.id == key_of(value[FIELD_PID]);

    if (same_process && lane->task.key.id == key_of(tid))
        return lane;
    struct task *process = same_process ? lane->process : lanes_process(import);
    if (!process)
        return NULL;
    lane = (struct lane *)get_task(import, &import->threads, process->serial, tid, sizeof *lane);
    if (lane && !lane->process) {
        lane->process = process;
        lane->last = INT64_MIN;
        import->lanes[lane->task.serial - 1] = lane;
    }
    return import->recent_lane = lane;
}

uint32_t lanes_id(const struct import *import, const struct task *task)
{
    return task->number + (task->renumbered ? import->highest_id : 0);
}

void lanes_free(struct import *import)
{
    TABLE_EACH (&import->threads, struct lane, lane) {
        free(lane->open);
        free(lane->next_flows);
    }
    table_free(&import->threads);
    table_free(&import->processes);
}
