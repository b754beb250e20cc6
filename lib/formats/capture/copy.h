/* A capture in a scratch file, for a trace that must be read again and has no file that can be. */
#pragma once

#include "lib/formats/common/writer.h"
#include "lib/pipeline/pipeline.h"

/* Starts zeroed, and must not move once it is open. */
struct capture_copy {
    struct sink sink; /* takes the trace; its state is NULL unless the copy is open */
    struct output output;
    int fd;
    uint64_t size;
    uint64_t limit; /* optional: the size beyond which it fails with EFBIG */
};

/* These two return 0 or a negative errno. The second follows the sink's `finish`. */
int capture_copy_open(struct capture_copy *copy);
int capture_copy_finish(struct capture_copy *copy);
/* Returns 0, -ECANCELED, or another negative errno after a message. */
int capture_copy_read(struct capture_copy *copy, const struct pipeline_setup *setup,
                      const struct observer *observer);
/* Takes one that is not open too. */
void capture_copy_close(struct capture_copy *copy);
