/* The layout of a capture, which its writer and its reader share. docs/capture.md specifies it. */
#ifndef LIB_FORMATS_CAPTURE_LAYOUT_H
#define LIB_FORMATS_CAPTURE_LAYOUT_H

#include "lib/stream/codec.h"

#include <endian.h>
#include <zlib.h>

#define CAPTURE_VERSION 2
#define CAPTURE_MAGIC "\211TBPF\r\n\032"
#define CHUNK_MAGIC "\211CHK"
#define MAX_PAYLOAD (UINT32_C(1) << 20)

/* The numbers in both headers are little-endian. */
struct capture_header {
    char magic[8];
    uint32_t version;
};

struct chunk_header {
    char magic[4];
    uint32_t version;
    uint32_t size; /* of the payload */
    uint32_t sequence;
    uint64_t start;    /* of the trace */
    uint64_t earliest; /* of its markers, or 0 */
    uint64_t fired;    /* markers, recorded or lost, before it */
    uint32_t payload_sum, header_sum;
};

_Static_assert(sizeof(struct capture_header) == 12 && sizeof(struct chunk_header) == 48,
               "the headers have no padding");

/* How many markers, recorded or lost, an event stands for. */
static inline uint64_t markers_fired(const struct event *event)
{
    return event->kind == EVENT_GAP ? event->gap.lost : event_markers(event);
}

static inline uint32_t capture_sum(const void *data, size_t size)
{
    return htole32((uint32_t)crc32_z(0, data, size));
}

static inline uint32_t chunk_header_sum(const struct chunk_header *header)
{
    return capture_sum(header, offsetof(struct chunk_header, header_sum));
}

#endif
