/* The batches that wait for a reader or a receiver, in memory or in a scratch file. Starts zeroed.
 */
#ifndef LOADER_OUTPUT_BATCHES_H
#define LOADER_OUTPUT_BATCHES_H

#include "lib/base/output.h"

struct batches {
    struct batch *first, *last;
    int scratch; /* 0 until it is needed, and negative if it has failed */
};

/* Both return whether there was room. */
bool batches_hold(struct batches *batches, struct text data, uint64_t spans);
bool batches_spill(struct batches *batches, struct text data, uint64_t spans);

struct taken {
    size_t size;
    uint64_t spans;
    bool is_whole;
};

/* Moves the oldest to `request`. Small ones that have piled up go together. */
struct taken batches_take(struct batches *batches, struct output *request);
void batches_free(struct batches *batches);

#endif
