/* What read_trace() offers the reader of one format. */
#ifndef LIB_STREAM_SOURCE_H
#define LIB_STREAM_SOURCE_H

#include "lib/formats/reader.h"

#include <sys/types.h>

struct source;

/* The next bytes, with any gzip undone. Returns 0 at the end, or a negative errno once reported. */
ssize_t source_read(struct source *source, void *buffer, size_t size);
/* The share of the file that has been read, or -1 if unknown. */
double source_share(const struct source *source);
/* Returns false if the caller has cancelled. */
bool source_progress(struct source *source, double share);
__attribute__((format(printf, 3, 4))) void source_say(struct source *source, enum message_kind kind,
                                                      const char *format, ...);
/*
 * Call once, when the input has proved to be a trace; then finish the builder, but do not free it.
 * Returns NULL if the caller has cancelled, or after reporting a lack of memory.
 */
struct builder *source_begin(struct source *source, uint64_t start);

/* The formats. Each returns as read_trace() does. */
int capture_read(struct source *source);
int chrome_read(struct source *source);

#endif
