/* Copies a span into the form of the public interface. */
#ifndef LIB_API_EXPORT_H
#define LIB_API_EXPORT_H

#include "lib/include/tracebpf/trace.h"
#include "lib/model/sink.h"

/* Memory that is reused from span to span. Zero it first, and free `data` at the end. */
struct export_buffer {
    void *data;
    size_t capacity;
};

/* The copy lasts until the next call. Returns NULL for lack of memory. */
const struct tracebpf_span *export_span(struct export_buffer *buffer, const struct span *span);

#endif
