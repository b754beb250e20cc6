/* Perfetto's tracks. Each function describes a track if need be, so call it between packets. */
#ifndef LIB_FORMATS_PERFETTO_TRACKS_H
#define LIB_FORMATS_PERFETTO_TRACKS_H

#include "lib/formats/perfetto/packets.h"

/* Starts zeroed, but for `packets`. */
struct tracks {
    struct packets *packets;
    struct table described;
    uint64_t recent_thread;
    uint64_t last_lane;
};

uint64_t tracks_thread(struct tracks *tracks, uint32_t pid, uint32_t tid);
uint64_t tracks_counter(struct tracks *tracks, const struct point *point);
/* A track on which the async span overlaps no other. */
uint64_t tracks_lane(struct tracks *tracks, const struct span *span);
void tracks_name(struct tracks *tracks, const struct thread_names *names);
/* Names a thread that may have no events of its own. */
void tracks_introduce(struct tracks *tracks, uint32_t pid, uint32_t tid, struct text name);
void tracks_free(struct tracks *tracks);

#endif
