/*
 * The state of the Perfetto writer. Each of its files calls only those that are listed before it.
 */
#pragma once

#include "lib/base/table.h"
#include "lib/formats/common/protobuf.h"
#include "lib/formats/common/writer.h"

/* packets.c: one sequence of Perfetto packets: framing, interned strings and compression. */
/* The fields of InternedData. */
enum interned_kind {
    INTERNED_CATEGORY = 1,
    INTERNED_NAME = 2,
    INTERNED_KEY = 3,
    INTERNED_FUNCTION = 5,
    INTERNED_FRAME = 6,
    INTERNED_STACK = 7,
    INTERNED_PATH = 17,
    INTERNED_MAPPING = 19,
    INTERNED_KINDS,
};

/* Starts zeroed. */
struct packets {
    struct writer writer;
    struct table interned[INTERNED_KINDS];
    uint64_t last_id;
    struct output fresh;  /* strings that the open packet is the first to use */
    struct output packed; /* scratch space */
    struct z_stream_s *deflater;
    uint64_t sealed; /* the file size up to which bytes are past compression */
    size_t start;    /* of the open packet */
};

/* From now on, each flush of the output compresses what it holds. */
void packets_start(struct packets *packets);
struct output *packet_open(struct packets *packets, uint64_t time);
/* Returns the id by which the open packet can refer to the text. */
uint64_t packet_intern(struct packets *packets, enum interned_kind kind, struct text text);
/* The same for a message, whose other fields are given encoded. */
uint64_t packet_intern_message(struct packets *packets, enum interned_kind kind,
                               struct text fields);
void packet_close(struct packets *packets);
void packets_free(struct packets *packets);

/* tracks.c. Each function describes a track if need be, so call it between packets. */
/* Starts zeroed, but for `packets`. */
struct tracks {
    struct packets *packets;
    struct table described;
    uint64_t recent_thread, last_async;
};

uint64_t tracks_thread(struct tracks *tracks, uint32_t pid, uint32_t tid);
uint64_t tracks_counter(struct tracks *tracks, const struct point *point);
/* A track on which the async span overlaps no other. */
uint64_t tracks_async(struct tracks *tracks, const struct span *span);
void tracks_name(struct tracks *tracks, const struct thread_names *names);

/* Writes a thread state as the scheduler events from which Perfetto draws its own. */
/* Times in the file count from `origin`. */
void ftrace_write(struct tracks *tracks, const struct thread_state *stretch, uint64_t origin);

/* samples.c: as perf samples, for which Perfetto has tracks and flame graphs of its own. */
void samples_write(struct tracks *tracks, const struct sample *sample, uint64_t time);
