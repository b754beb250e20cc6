#include "lib/base/units.h"
#include "loader/os/files.h"
#include "loader/os/system.h"
#include "loader/symbols/describe.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define MAX_FILE_SIZE (64 * MIB)
#define MAX_BYTES (256 * MIB)

/* A copy of it goes through run_with_timeout() to be read. */
struct perf_map_file {
    pid_t pid;
    uid_t user;
    uint64_t born;
    size_t done;   /* how much of the file is in the table */
    char tail[64]; /* the end of that, by which a file that was written anew is known */
    size_t tail_size;
    char *text; /* the tail and what follows it */
    size_t size;
};

struct perf_map {
    struct table_node node;
    uint64_t read_at;
    uint64_t gone_at; /* when a sweep first found no such process, or 0 */
    struct perf_map_file file;
    struct symbols symbols;
};

/*
 * Anyone can write to /tmp. By a hard link or a mount, a user could also put a file of root's there
 * that they cannot read. A file that is older than the process is an earlier one's with that PID.
 */
static int open_map(const struct perf_map_file *file, pid_t root, pid_t pid, struct stat *status)
{
    time_t born = time(NULL) - (time_t)((clock_now() - file->born) / SECOND);

    int fd = open_in_root(root, string_format("/tmp/perf-%d.map", pid).text, false, status);
    if (fd >= 0 &&
        (status->st_mtime + 1 < born ||
         (status->st_uid != file->user && (status->st_uid || !(status->st_mode & S_IROTH)))))
        close_fd(&fd);
    return fd;
}

static bool read_rest(struct perf_map_file *file, int fd, size_t end)
{
    size_t from = file->done - file->tail_size;

    free(file->text);
    file->text = end >= file->done && end <= MAX_FILE_SIZE ? malloc(end - from) : NULL;
    ssize_t got = file->text ? pread(fd, file->text, end - from, (off_t)from) : -1;
    file->size = got < 0 ? 0 : (size_t)got;
    return got > 0 && file->size >= file->tail_size &&
           memcmp(file->text, file->tail, file->tail_size) == 0;
}

static void read_map(void *job)
{
    struct perf_map_file *file = job;
    struct process_info info;
    struct stat status;
    int fd = -1;

    if (proc_info(file->pid, &info)) {
        file->user = info.user;
        fd = open_map(file, file->pid, info.inner_pid, &status);
    }
    fd = fd < 0 ? open_map(file, 0, file->pid, &status) : fd;
    if (fd >= 0 && !read_rest(file, fd, (size_t)status.st_size)) {
        file->done = file->tail_size = 0;
        read_rest(file, fd, (size_t)status.st_size);
    }
    close_fd(&fd);
}

static void discard_text(void *job)
{
    free(((struct perf_map_file *)job)->text);
}

/* A map that is too slow to read, or too large, is given up for good. */
static void refresh(struct perf_map *map)
{
    struct perf_map_file *file = &map->file;

    map->read_at = clock_now();
    int error = run_with_timeout(read_map, discard_text, file, sizeof *file);
    if (file->done == 0)
        symbols_free(&map->symbols);
    if (file->text) {
        size_t size =
            symbols_add_perf_map(&map->symbols, (struct text){file->text + file->tail_size,
                                                              file->size - file->tail_size});
        size_t end = file->tail_size + size;

        file->done += size;
        file->tail_size = end < sizeof file->tail ? end : sizeof file->tail;
        memcpy(file->tail, file->text + end - file->tail_size, file->tail_size);
        free(file->text);
        file->text = NULL;
    }
    if (error || map->symbols.bytes > MAX_PERF_MAP_BYTES) {
        symbols_free(&map->symbols);
        map->read_at = UINT64_MAX;
    }
}

static void drop(struct perf_maps *maps, struct perf_map *map)
{
    maps->bytes -= sizeof *map + map->symbols.bytes;
    symbols_free(&map->symbols);
    table_delete(&maps->by_process, map);
}

const struct symbol *perf_maps_find(struct perf_maps *maps, const struct stack_record *stack,
                                    uid_t user, uint64_t address)
{
    const uint64_t key[] = {stack->task.pid, stack->process_born};

    while (maps->bytes > MAX_BYTES)
        drop(maps, table_oldest(&maps->by_process));
    struct perf_map *map = table_find(&maps->by_process, key, sizeof key);
    if (!map && (map = table_add_new(&maps->by_process, sizeof *map, key, sizeof key))) {
        map->file = (struct perf_map_file){
            .pid = (pid_t)stack->task.pid, .user = user, .born = stack->process_born};
        maps->bytes += sizeof *map;
    }
    if (map && map->read_at <= stack->time) {
        maps->bytes -= map->symbols.bytes;
        refresh(map);
        maps->bytes += map->symbols.bytes;
    }
    return map ? symbols_find(&map->symbols, address) : NULL;
}

void perf_maps_sweep(struct perf_maps *maps, uint64_t time)
{
    TABLE_EACH (&maps->by_process, struct perf_map, map) {
        if (map->gone_at && map->gone_at < time)
            drop(maps, map);
        else if (!map->gone_at && !proc_exists(map->file.pid))
            map->gone_at = clock_now();
    }
}

void perf_maps_free(struct perf_maps *maps)
{
    TABLE_EACH (&maps->by_process, struct perf_map, map)
        drop(maps, map);
}
