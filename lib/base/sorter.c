/*
 * An external merge sort. Records gather in memory; each time that fills, they are sorted and
 * appended to one file as a run. Runs are merged through a heap, in several passes if they are
 * many.
 */
#include "lib/base/sorter.h"

#include "lib/base/array.h"
#include "lib/base/disk.h"
#include "lib/base/heap.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Tests shrink these two, to reach several passes with little data. */
#ifndef SORTER_MEMORY
#define SORTER_MEMORY (4 * (size_t)1024 * 1024)
#define SORTER_FAN_IN 256
#endif
#define WINDOW (SORTER_MEMORY / SORTER_FAN_IN)
#define WRITE_BUFFER (2 * SORTER_MAX_RECORD)

/* Stands before each record in the file. In memory, `at` says where the record is. */
struct sort_header {
    struct sort_key key;
    uint32_t size, at;
};

/* The part of the file that is still to be merged. */
struct sorted_run {
    uint64_t at, end;
};

struct run_cursor {
    struct heap_node node;     /* its key is the first word of the record's */
    struct sort_header header; /* of the record at run.at */
    struct sorted_run run;
    char *window;
    uint64_t window_at, window_end;
};

struct sorter {
    /* Headers grow from the front, and records from the back. A merge keeps its windows here. */
    void *memory;
    size_t count, used, taken;
    bool unordered, draining;
    int error;

    int fd;
    uint64_t file_size;
    char *pending; /* the bytes at the file's end that are not written yet */
    size_t pending_size;
    struct sorted_run *runs;
    size_t run_count;

    struct run_cursor cursors[SORTER_FAN_IN];
    struct heap heap;
    bool must_advance;
    uint64_t large[SORTER_MAX_RECORD / 8]; /* for a record that no window holds */
};

static size_t padded(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

static int compare_keys(const struct sort_key *a, const struct sort_key *b)
{
    for (int i = 0; i < 3; i++) {
        if (a->word[i] != b->word[i])
            return a->word[i] < b->word[i] ? -1 : 1;
    }
    return 0;
}

/* Later records lie lower in memory, and none is empty. */
static int compare_headers(const void *left, const void *right)
{
    const struct sort_header *a = left, *b = right;
    int order = compare_keys(&a->key, &b->key);

    return order ? order : (a->at < b->at) - (a->at > b->at);
}

static void sort_memory(struct sorter *sorter)
{
    if (sorter->unordered)
        qsort(sorter->memory, sorter->count, sizeof(struct sort_header), compare_headers);
    sorter->unordered = false;
}

static int open_file(struct sorter *sorter)
{
    sorter->pending = malloc(WRITE_BUFFER);
    if (!sorter->pending)
        return -ENOMEM;
    sorter->fd = disk_open_scratch();
    return sorter->fd < 0 ? sorter->fd : 0;
}

static int flush(struct sorter *sorter)
{
    int error = disk_append(sorter->fd, sorter->pending, sorter->pending_size);

    if (!error)
        sorter->pending_size = 0;
    return error;
}

static int append(struct sorter *sorter, const struct sort_header *header, const void *data)
{
    size_t size = sizeof *header + padded(header->size);
    int error = sorter->pending_size + size > WRITE_BUFFER ? flush(sorter) : 0;

    if (error)
        return error;
    memcpy(sorter->pending + sorter->pending_size, header, sizeof *header);
    memcpy(sorter->pending + sorter->pending_size + sizeof *header, data, size - sizeof *header);
    sorter->pending_size += size;
    sorter->file_size += size;
    return 0;
}

static int spill(struct sorter *sorter)
{
    const struct sort_header *headers = sorter->memory;
    struct sorted_run *run = ARRAY_PUSH(sorter->runs, sorter->run_count);
    uint64_t at = sorter->file_size;

    if (!run)
        return -ENOMEM;
    int error = sorter->fd < 0 ? open_file(sorter) : 0;
    sort_memory(sorter);
    for (size_t i = 0; i < sorter->count && !error; i++)
        error = append(sorter, &headers[i], (char *)sorter->memory + headers[i].at);
    *run = (struct sorted_run){at, sorter->file_size};
    sorter->count = sorter->used = 0;
    return error ?: flush(sorter);
}

/* A regular file gives all that it has at once. */
static int read_at(int fd, void *buffer, size_t size, uint64_t at)
{
    ssize_t got = TEMP_FAILURE_RETRY(pread(fd, buffer, size, (off_t)at));

    return got < 0 ? -errno : (size_t)got < size ? -EIO : 0;
}

/* Points `*data` at bytes of the cursor's run, which must be asked for in rising order. */
static int view(struct sorter *sorter, struct run_cursor *cursor, uint64_t at, size_t size,
                const void **data)
{
    int error = 0;

    if (size > WINDOW) {
        *data = sorter->large;
        return read_at(sorter->fd, sorter->large, size, at);
    }
    if (at + size > cursor->window_end) {
        cursor->window_at = at;
        cursor->window_end = at + WINDOW < cursor->run.end ? at + WINDOW : cursor->run.end;
        error = read_at(sorter->fd, cursor->window, cursor->window_end - at, at);
    }
    *data = cursor->window + (at - cursor->window_at);
    return error;
}

/* Reads the header of the cursor's next record, and moves the cursor to its place in the heap. */
static int load(struct sorter *sorter, struct run_cursor *cursor)
{
    const void *data;
    int error = view(sorter, cursor, cursor->run.at, sizeof cursor->header, &data);

    if (error)
        return error;
    memcpy(&cursor->header, data, sizeof cursor->header);
    return heap_set(&sorter->heap, cursor, cursor->header.key.word[0]) ? 0 : -ENOMEM;
}

/* Cursors lie in the order of their runs, which keeps equal keys in order. */
static bool precedes(const void *cursor, const void *other)
{
    const struct run_cursor *a = cursor, *b = other;
    int order = compare_keys(&a->header.key, &b->header.key);

    return order ? order < 0 : a < b;
}

static const struct sort_header *first_header(const struct sorter *sorter)
{
    return &((const struct run_cursor *)heap_first(&sorter->heap))->header;
}

static int start_merge(struct sorter *sorter, const struct sorted_run *runs, size_t count)
{
    int error = 0;

    sorter->must_advance = false;
    for (size_t i = 0; i < count && !error; i++) {
        sorter->cursors[i] =
            (struct run_cursor){.run = runs[i], .window = (char *)sorter->memory + i * WINDOW};
        error = load(sorter, &sorter->cursors[i]);
    }
    return error;
}

static int advance(struct sorter *sorter)
{
    struct run_cursor *cursor = heap_first(&sorter->heap);

    cursor->run.at += sizeof cursor->header + padded(cursor->header.size);
    if (cursor->run.at < cursor->run.end)
        return load(sorter, cursor);
    heap_remove(&sorter->heap, cursor);
    return 0;
}

/* Returns 1 if the top of the heap has a record, 0 at the end, or a negative errno. */
static int merge_next(struct sorter *sorter, const void **data)
{
    int error = sorter->must_advance && sorter->heap.count ? advance(sorter) : 0;

    sorter->must_advance = true;
    if (error || sorter->heap.count == 0)
        return error;
    struct run_cursor *top = heap_first(&sorter->heap);
    error = view(sorter, top, top->run.at + sizeof top->header, padded(top->header.size), data);
    return error ?: 1;
}

/* Replaces `count` runs, from `first` on, by one. */
static int combine(struct sorter *sorter, size_t first, size_t count)
{
    struct sorted_run *runs = sorter->runs + first;
    uint64_t at = sorter->file_size;
    const void *data = sorter->large;
    int result = start_merge(sorter, runs, count);

    while (result == 0 && (result = merge_next(sorter, &data)) == 1)
        result = append(sorter, first_header(sorter), data);
    /* Only to give back disk space, so it may fail. */
    for (size_t i = 0; i < count; i++)
        fallocate(sorter->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)runs[i].at,
                  (off_t)(runs[i].end - runs[i].at));
    runs[0] = (struct sorted_run){at, sorter->file_size};
    memmove(runs + 1, runs + count, (sorter->run_count - first - count) * sizeof *runs);
    sorter->run_count -= count - 1;
    return result ?: flush(sorter);
}

static int start_draining(struct sorter *sorter)
{
    sorter->draining = true;
    sort_memory(sorter);
    if (sorter->run_count == 0)
        return 0;
    int error = spill(sorter);
    for (size_t first = 0; !error && sorter->run_count > SORTER_FAN_IN; first++) {
        size_t needed = sorter->run_count - SORTER_FAN_IN + 1;
        size_t count = needed < SORTER_FAN_IN ? needed : SORTER_FAN_IN;

        if (first + count > sorter->run_count)
            first = 0;
        error = combine(sorter, first, count);
    }
    return error ?: start_merge(sorter, sorter->runs, sorter->run_count);
}

struct sorter *sorter_new(void)
{
    struct sorter *sorter = calloc(1, sizeof *sorter);
    void *memory = malloc(SORTER_MEMORY);

    if (!sorter || !memory) {
        free(sorter);
        free(memory);
        return NULL;
    }
    sorter->memory = memory;
    sorter->heap.wins_tie = precedes;
    sorter->fd = -1;
    return sorter;
}

int sorter_add(struct sorter *sorter, struct sort_key key, const void *data, size_t size)
{
    struct sort_header *headers = sorter->memory;
    size_t space = padded(size ? size : 1);

    if (!sorter->error && (size > SORTER_MAX_RECORD || sorter->draining))
        sorter->error = -EINVAL;
    if (!sorter->error &&
        (sorter->count + 1) * sizeof *headers + sorter->used + space > SORTER_MEMORY)
        sorter->error = spill(sorter);
    if (sorter->error)
        return sorter->error;
    sorter->used += space;
    size_t at = SORTER_MEMORY - sorter->used;
    memset((char *)sorter->memory + at + space - 8, 0, 8); /* the padding may go to the file */
    if (size)
        memcpy((char *)sorter->memory + at, data, size);
    if (sorter->count && compare_keys(&headers[sorter->count - 1].key, &key) > 0)
        sorter->unordered = true;
    headers[sorter->count++] = (struct sort_header){key, (uint32_t)size, (uint32_t)at};
    return 0;
}

int sorter_next(struct sorter *sorter, struct sorted *record)
{
    const struct sort_header *header;

    if (!sorter->error && !sorter->draining)
        sorter->error = start_draining(sorter);
    if (sorter->error)
        return sorter->error;
    if (sorter->run_count) {
        int result = merge_next(sorter, &record->data);
        if (result <= 0)
            return sorter->error = result;
        header = first_header(sorter);
    } else if (sorter->taken < sorter->count) {
        header = (struct sort_header *)sorter->memory + sorter->taken++;
        record->data = (char *)sorter->memory + header->at;
    } else {
        return 0;
    }
    record->key = header->key;
    record->size = header->size;
    return 1;
}

void sorter_free(struct sorter *sorter)
{
    if (!sorter)
        return;
    if (sorter->fd >= 0)
        close(sorter->fd);
    free(sorter->memory);
    free(sorter->pending);
    free(sorter->runs);
    heap_free(&sorter->heap);
    free(sorter);
}
