/* The protobuf wire format: appended to an output's buffer, and read back. */
#pragma once

#include "lib/base/output.h"
#include "lib/base/varint.h"

enum proto_type {
    PROTO_VARINT = 0,
    PROTO_FIXED64 = 1,
    PROTO_BYTES = 2,
    PROTO_FIXED32 = 5,
};

/* A field's tag, and the value or length after it. */
static inline void proto_head(struct output *output, unsigned field, enum proto_type type,
                              uint64_t value)
{
    char *space = output_reserve(output, 2 * VARINT_MAX_BYTES);

    if (!space)
        return;
    output->used += (size_t)(varint_put(varint_put(space, field << 3 | type), value) - space);
}

static inline void proto_number(struct output *output, unsigned field, uint64_t value)
{
    proto_head(output, field, PROTO_VARINT, value);
}

/* Starts a nested message. Pass the result to proto_close(), with no flush in between. */
static inline size_t proto_open(struct output *output, unsigned field)
{
    proto_head(output, field, PROTO_BYTES, 0);
    return output->used;
}

void proto_close(struct output *output, size_t start);
void proto_fixed64(struct output *output, unsigned field, uint64_t value);
void proto_double(struct output *output, unsigned field, double value);
void proto_bytes(struct output *output, unsigned field, const void *data, size_t size);
/* Bytes that are not UTF-8 become U+FFFD. */
void proto_string(struct output *output, unsigned field, struct text text);

struct proto_field {
    uint64_t number;   /* of a varint */
    struct text bytes; /* of any other type */
};

/* Moves past the next such field of an untrusted message. False at its end, or at any damage. */
bool proto_find(struct text *message, unsigned field, struct proto_field *found);
