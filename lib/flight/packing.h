/*
 * Events packed into a few bytes each, for this process alone to read back.
 *
 * Like events share a slot, and each is stored as the words of struct event that differ from the
 * last one there. So a new kind or number needs no change here; a new pointer does.
 */
#ifndef LIB_FLIGHT_PACKING_H
#define LIB_FLIGHT_PACKING_H

#include "lib/model/event.h"

#define PACKING_SLOTS 256
#define MAX_PACKED 4096 /* for any one event */

/* Starts zeroed. It points into the bytes so far, which must stay where they are. */
struct packing {
    struct event slots[PACKING_SLOTS];
    uint64_t time;
};

/* Returns the end of what it wrote. */
char *pack_event(struct packing *packing, char *cursor, const struct event *event);

/* Moves the cursor on. The event is valid until the next call. */
const struct event *unpack_event(struct packing *packing, const char **cursor);

#endif
