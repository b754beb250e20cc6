#include "lib/formats/common/protobuf.h"

#include <endian.h>

/* One byte was left for the length, which is enough for most messages. */
void proto_close(struct output *output, size_t start)
{
    char length[VARINT_MAX_BYTES];
    size_t size = output->used - start;
    size_t extra = (size_t)(varint_put(length, size) - length) - 1;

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

void proto_fixed64(struct output *output, unsigned field, uint64_t value)
{
    char tag[VARINT_MAX_BYTES];

    value = htole64(value);
    output_write(output, tag, (size_t)(varint_put(tag, field << 3 | PROTO_FIXED64) - tag));
    output_write(output, &value, sizeof value);
}

void proto_double(struct output *output, unsigned field, double value)
{
    uint64_t bits;

    memcpy(&bits, &value, sizeof bits);
    proto_fixed64(output, field, bits);
}

void proto_bytes(struct output *output, unsigned field, const void *data, size_t size)
{
    proto_head(output, field, PROTO_BYTES, size);
    output_write(output, data, size);
}

void proto_string(struct output *output, unsigned field, struct text text)
{
    size_t start = proto_open(output, field);
    char *space = output_reserve(output, REPAIRED_SIZE(text.size));

    if (space)
        output->used += text_repair(text, space).size;
    proto_close(output, start);
}

static bool take_varint(struct text *message, uint64_t *value)
{
    const char *end = message->data + message->size;
    bool is_valid = varint_take(&message->data, end, value);

    message->size = (size_t)(end - message->data);
    return is_valid;
}

static bool take_value(struct text *message, uint64_t type, struct proto_field *value)
{
    uint64_t size = type == PROTO_FIXED64 ? 8 : type == PROTO_FIXED32 ? 4 : UINT64_MAX;

    *value = (struct proto_field){0};
    if (type == PROTO_VARINT)
        return take_varint(message, &value->number);
    if ((type == PROTO_BYTES && !take_varint(message, &size)) || size > message->size)
        return false;
    value->bytes = (struct text){message->data, size};
    *message = (struct text){message->data + size, message->size - size};
    return true;
}

bool proto_find(struct text *message, unsigned field, struct proto_field *found)
{
    uint64_t tag;

    while (take_varint(message, &tag) && take_value(message, tag & 7, found)) {
        if (tag >> 3 == field)
            return true;
    }
    *found = (struct proto_field){0};
    return false;
}
