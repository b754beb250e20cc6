#include "loader/output/batches.h"

#include "lib/base/disk.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define IN_MEMORY (-1)

struct batch {
    struct batch *next;
    uint64_t spans;
    size_t size;
    off_t offset; /* in the scratch file */
    char data[];
};

static bool add(struct batches *batches, struct text data, uint64_t spans, off_t offset)
{
    size_t held = offset == IN_MEMORY ? data.size : 0;
    struct batch *batch = malloc(sizeof *batch + held);

    if (!batch)
        return false;
    *batch = (struct batch){.spans = spans, .size = data.size, .offset = offset};
    memcpy(batch->data, data.data, held);
    *(batches->first ? &batches->last->next : &batches->first) = batch;
    batches->last = batch;
    return true;
}

bool batches_hold(struct batches *batches, struct text data, uint64_t spans)
{
    return add(batches, data, spans, IN_MEMORY);
}

bool batches_spill(struct batches *batches, struct text data, uint64_t spans)
{
    if (!batches->scratch)
        batches->scratch = disk_open_scratch();
    off_t offset = batches->scratch < 0 ? -1 : lseek(batches->scratch, 0, SEEK_END);

    return offset >= 0 && disk_append(batches->scratch, data.data, data.size) == 0 &&
           add(batches, data, spans, offset);
}

static bool copy(const struct batches *batches, const struct batch *batch, struct output *request)
{
    if (batch->offset == IN_MEMORY) {
        output_write(request, batch->data, batch->size);
        return true;
    }
    char *data = malloc(batch->size);
    bool is_read =
        data && pread(batches->scratch, data, batch->size, batch->offset) == (ssize_t)batch->size;

    if (is_read)
        output_write(request, data, batch->size);
    free(data);
    /* Gives the disk space back, since the file only ever grows at its end. */
    fallocate(batches->scratch, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, batch->offset,
              (off_t)batch->size);
    return is_read;
}

struct taken batches_take(struct batches *batches, struct output *request)
{
    struct taken taken = {.is_whole = true};

    while (batches->first && (!taken.size || taken.size + batches->first->size <= OUTPUT_BATCH)) {
        struct batch *batch = batches->first;

        taken.is_whole &= copy(batches, batch, request);
        taken.size += batch->size;
        taken.spans += batch->spans;
        batches->first = batch->next;
        free(batch);
    }
    return taken;
}

void batches_free(struct batches *batches)
{
    for (struct batch *batch; (batch = batches->first); free(batch))
        batches->first = batch->next;
    if (batches->scratch > 0)
        close(batches->scratch);
}
