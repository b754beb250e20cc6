/* Turns the records of --sched into events. */
#ifndef LOADER_SOURCES_SCHED_H
#define LOADER_SOURCES_SCHED_H

#include "bpf/sched_record.h"
#include "lib/spans/builder.h"

/* Ignores any other kind. */
void decode_sched(struct builder *builder, const struct marker_record *record, size_t size);

#endif
