/* A sorter whose failure fails its writer's output. */
#ifndef LIB_FORMATS_COMMON_SPILL_H
#define LIB_FORMATS_COMMON_SPILL_H

#include "lib/base/sorter.h"
#include "lib/formats/common/writer.h"

/* Starts zeroed. */
struct spill {
    struct sorter *sorter;
};

struct spilled {
    struct sort_key key;
    const void *data;
    size_t size;
};

void spill_add(struct writer *writer, struct spill *spill, struct sort_key key, const void *data,
               size_t size);
/* After the last record, or a failure, returns false and leaves the spill empty for reuse. */
bool spill_next(struct writer *writer, struct spill *spill, struct spilled *record);
void spill_free(struct spill *spill);

#endif
