/* Turns the BPF programs' records into events. A target chooses much of what they hold. */
#ifndef LOADER_SOURCES_MARKERS_H
#define LOADER_SOURCES_MARKERS_H

#include "bpf/record.h"
#include "lib/spans/builder.h"

/* Room for those of a marker's strings that have to be shortened. */
struct cut_strings {
    char name[NAME_MAX_BYTES], group[NAME_MAX_BYTES], text[TEXT_MAX_BYTES];
};

/* The event borrows from `rest`, which is what follows the record, and from `cut`. */
struct event decode_marker(const struct marker_record *record, struct text rest,
                           struct cut_strings *cut);

/* `data` must be aligned to 8 bytes. */
void decode_record(struct builder *builder, const void *data, size_t size);

#endif
