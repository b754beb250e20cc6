/* One sequence of Perfetto packets: framing, interned strings and compression. */
#ifndef LIB_FORMATS_PERFETTO_PACKETS_H
#define LIB_FORMATS_PERFETTO_PACKETS_H

#include "lib/base/table.h"
#include "lib/formats/common/protobuf.h"
#include "lib/formats/common/writer.h"

/* The fields of InternedData. */
enum interned_kind {
    INTERNED_CATEGORY = 1,
    INTERNED_NAME = 2,
    INTERNED_KEY = 3,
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
void packet_close(struct packets *packets);
void packets_free(struct packets *packets);

#endif
