#include "lib/formats/common/spill.h"

#include <errno.h>
#include <stdio.h>

/* The error alone would send the user to the wrong disk. */
static void fail(struct writer *writer, int error)
{
    writer_fail(writer, error);
    snprintf(writer->warning, sizeof writer->warning,
             "this format is sorted in temporary files, and that failed; set TMPDIR to a folder "
             "with room");
}

void spill_add(struct writer *writer, struct spill *spill, struct sort_key key, const void *data,
               size_t size)
{
    if (!spill->sorter)
        spill->sorter = sorter_new();
    int error = spill->sorter ? sorter_add(spill->sorter, key, data, size) : -ENOMEM;
    if (error)
        fail(writer, -error);
}

bool spill_next(struct writer *writer, struct spill *spill, struct spilled *record)
{
    int result = 0;

    if (spill->sorter && !writer->output->error)
        result = sorter_next(spill->sorter, &record->key, &record->data, &record->size);
    if (result < 0)
        fail(writer, -result);
    if (result <= 0)
        spill_free(spill);
    return result > 0;
}

void spill_free(struct spill *spill)
{
    if (spill->sorter)
        sorter_free(spill->sorter);
    spill->sorter = NULL;
}
