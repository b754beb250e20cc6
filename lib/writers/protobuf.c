#include "lib/writers/protobuf.h"

#include <endian.h>

/* One byte was left for the length, which is enough for most messages. */
void proto_close(struct output *output, size_t start)
{
    char length[PROTO_MAX_VARINT];
    size_t size = output->used - start;
    size_t extra = proto_varint(length, size) - 1;

    if (output->error || !output_reserve(output, extra))
        return;
    char *body = output->data + start;
    body[-1] = length[0];
    if (!extra)
        return;
    memmove(body + extra, body, size);
    memcpy(body, length + 1, extra);
    output->used += extra;
}

void proto_double(struct output *output, unsigned field, double value)
{
    char tag[PROTO_MAX_VARINT];
    uint64_t bits;

    memcpy(&bits, &value, sizeof bits);
    bits = htole64(bits);
    output_write(output, tag, proto_varint(tag, field << 3 | PROTO_FIXED64));
    output_write(output, &bits, sizeof bits);
}

void proto_bytes(struct output *output, unsigned field, const void *data, size_t size)
{
    proto_head(output, field, PROTO_BYTES, size);
    output_write(output, data, size);
}

void proto_string(struct output *output, unsigned field, struct text text)
{
    size_t start = proto_open(output, field);
    char *room = output_reserve(output, REPAIRED_SIZE(text.size));

    if (room)
        output->used += text_repair(text, room).size;
    proto_close(output, start);
}
