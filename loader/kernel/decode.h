/* Turns the BPF programs' records into events. A target chooses much of what they hold. */
#ifndef LOADER_KERNEL_DECODE_H
#define LOADER_KERNEL_DECODE_H

#include "lib/spans/builder.h"

/* `data` must be aligned to 8 bytes. */
void decode_record(struct builder *builder, const void *data, size_t size);

#endif
