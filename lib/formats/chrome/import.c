/* What all stages of an import share: its errors, its sorters, and its processes and threads. */
#include "lib/formats/chrome/import.h"

#include <errno.h>

#define RECORDS_PER_PROGRESS 16384
/* Leaves numbers above for every id that we may have to make up. */
#define MAX_KEPT_ID (UINT32_MAX - 2 * MAX_JSON_THREADS - 1)

void import_fail(struct import *import, int error)
{
    if (import->error)
        return;
    import->error = error;
    if (error == -ENOMEM)
        observer_out_of_memory(import->file->observer);
    else
        observer_error(
            import->file->observer,
            "cannot sort its events in a temporary file: %s; set TMPDIR to a folder with "
            "room for twice the uncompressed trace",
            strerror(-error));
}

void *import_alloc(struct import *import, size_t size)
{
    void *memory = calloc(1, size);

    if (!memory)
        import_fail(import, -ENOMEM);
    return memory;
}

void import_progress(struct import *import, double share)
{
    if (!import->error && !observer_progress(import->file->observer, share))
        import->error = -ECANCELED;
}

void import_store(struct import *import, struct sorter *sorter, struct sort_key key,
                  const struct json_record *record)
{
    int error = sorter_add(sorter, key, record, record_size(record));

    if (error)
        import_fail(import, error);
}

const struct json_record *import_next(struct import *import, struct sorter *sorter,
                                      struct sort_key *key)
{
    struct sorted next;
    int result = import->error ? 0 : sorter_next(sorter, &next);

    if (result < 0)
        import_fail(import, result);
    if (result <= 0)
        return NULL;
    /* Parsing was the first half. Pairing may make a few more records than were expected. */
    if (++import->handled % RECORDS_PER_PROGRESS == 0 && import->handled <= import->stored)
        import_progress(import, 0.5 + 0.5 * (double)import->handled / (double)import->stored);
    *key = next.key;
    return next.data;
}

void task_rename(struct json_task *task, struct text name)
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
static struct json_task *get_task(struct import *import, struct table *table, uint64_t parent,
                                  struct text id, size_t size)
{
    const uint64_t key[] = {parent, key_of(id)};
    struct json_task *task = table_find(table, key, sizeof key);

    if (task || table_count(table) == MAX_JSON_THREADS)
        return task;
    task = table_add_new(table, size, key, sizeof key);
    if (!task) {
        import_fail(import, -ENOMEM);
        return NULL;
    }
    task->id = key[1];
    task->serial = (uint32_t)table_count(table);
    task->renumbered = key[1] > MAX_KEPT_ID;
    task->number = task->renumbered ? ++import->renumbered : (uint32_t)key[1];
    if (task->renumbered)
        task_rename(task, id);
    else if (task->number > import->highest_id)
        import->highest_id = task->number;
    return task;
}

struct json_task *import_process(struct import *import)
{
    struct text pid = import->fields.value[KEY_PID];

    return get_task(import, &import->processes, 0, pid, sizeof(struct json_task));
}

/* An event with no tid is on its process's main thread. */
struct json_thread *import_thread(struct import *import)
{
    const struct text *value = import->fields.value;
    struct text tid = value[KEY_TID].data ? value[KEY_TID] : value[KEY_PID];
    struct json_thread *thread = import->recent_thread;
    bool same_process = thread && thread->process->id == key_of(value[KEY_PID]);

    if (same_process && thread->task.id == key_of(tid))
        return thread;
    struct json_task *process = same_process ? thread->process : import_process(import);
    if (!process)
        return NULL;
    thread = (struct json_thread *)get_task(import, &import->threads, process->serial, tid,
                                            sizeof *thread);
    if (thread && !thread->process) {
        thread->process = process;
        thread->last = INT64_MIN;
        import->by_index[thread->task.serial - 1] = thread;
    }
    return import->recent_thread = thread;
}

uint32_t task_id(const struct import *import, const struct json_task *task)
{
    return task->number + (task->renumbered ? import->highest_id : 0);
}

void import_free_tasks(struct import *import)
{
    TABLE_EACH (&import->threads, struct json_thread, thread) {
        free(thread->open);
        free(thread->next_flows);
    }
    table_free(&import->threads);
    table_free(&import->processes);
}
