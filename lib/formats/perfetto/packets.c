#include "lib/formats/perfetto/state.h"

#include <errno.h>
#include <zlib.h>

#define MAX_INTERNED 16384 /* then the tables start afresh */

enum {
    TRACE_PACKET = 1,
    PACKET_TIMESTAMP = 8,
    PACKET_SEQUENCE = 10,
    PACKET_INTERNED = 12,
    PACKET_FLAGS = 13,
    PACKET_COMPRESSED = 50,
    ENTRY_ID = 1,
    ENTRY_TEXT = 2,

    FLAG_CLEARED = 1,
    FLAG_NEEDS_STATE = 2,
};

/* The most that a packet adds around a compressed batch. */
#define WRAPPER_BYTES 12

struct interned {
    struct table_node node;
    uint64_t id;
};

/* A batch is OUTPUT_BATCH and one packet, well within the format's limit of 512 KB. */
static void compress_batch(void *state)
{
    struct packets *packets = state;
    struct output *output = packets->writer.output;
    z_stream *stream = packets->deflater;
    size_t size = output->used;
    char *space = size > WRAPPER_BYTES ? output_reserve(&packets->packed, size) : NULL;

    if (!space || output->error || packets->sealed == output->written + size)
        return;
    deflateReset(stream);
    stream->next_in = (Bytef *)output->data;
    stream->avail_in = size;
    stream->next_out = (Bytef *)space;
    stream->avail_out = size - WRAPPER_BYTES;
    /* A batch that does not shrink stays as it is, so that the buffer's size is an upper bound. */
    if (deflate(stream, Z_FINISH) == Z_STREAM_END) {
        output->used = 0;
        size_t start = proto_open(output, TRACE_PACKET);
        proto_bytes(output, PACKET_COMPRESSED, space, stream->total_out);
        proto_close(output, start);
    }
    packets->sealed = output->written + output->used;
}

static struct output *open_with(struct packets *packets, uint64_t time, unsigned flags)
{
    struct output *output = packets->writer.output;

    packets->start = proto_open(output, TRACE_PACKET);
    proto_number(output, PACKET_TIMESTAMP, time);
    proto_number(output, PACKET_SEQUENCE, 1);
    proto_number(output, PACKET_FLAGS, flags);
    return output;
}

static void forget_strings(struct packets *packets)
{
    for (int kind = 0; kind < INTERNED_KINDS; kind++)
        table_free(&packets->interned[kind]);
    packets->last_id = 0;
}

static void restart(struct packets *packets, uint64_t time)
{
    forget_strings(packets);
    open_with(packets, time, FLAG_CLEARED);
    packet_close(packets);
}

void packets_start(struct packets *packets)
{
    struct output *output = packets->writer.output;

    restart(packets, 0);
    output_flush(output); /* Viewers tell the format by its first, plain bytes. */
    if (output->gzip)
        return;
    packets->deflater = calloc(1, sizeof *packets->deflater);
    if (!packets->deflater || deflateInit(packets->deflater, Z_BEST_SPEED) != Z_OK) {
        writer_fail(&packets->writer, ENOMEM);
        return;
    }
    output->seal = compress_batch;
    output->sealer = packets;
}

struct output *packet_open(struct packets *packets, uint64_t time)
{
    if (packets->last_id >= MAX_INTERNED)
        restart(packets, time);
    return open_with(packets, time, FLAG_NEEDS_STATE);
}

static uint64_t intern(struct packets *packets, enum interned_kind kind, struct text text,
                       bool is_message)
{
    struct interned *entry = writer_get_named(&packets->writer, &packets->interned[kind],
                                              sizeof *entry, text.data ? text : TEXT(""));

    if (!entry || entry->id)
        return entry ? entry->id : 0;
    entry->id = ++packets->last_id;
    size_t start = proto_open(&packets->fresh, kind);
    proto_number(&packets->fresh, ENTRY_ID, entry->id);
    if (is_message && text.data)
        output_write(&packets->fresh, text.data, text.size);
    else
        proto_string(&packets->fresh, ENTRY_TEXT, text);
    proto_close(&packets->fresh, start);
    writer_fail(&packets->writer, packets->fresh.error);
    return entry->id;
}

uint64_t packet_intern(struct packets *packets, enum interned_kind kind, struct text text)
{
    return intern(packets, kind, text, false);
}

uint64_t packet_intern_message(struct packets *packets, enum interned_kind kind, struct text fields)
{
    return intern(packets, kind, fields, true);
}

void packet_close(struct packets *packets)
{
    struct output *output = packets->writer.output;

    if (packets->fresh.used)
        proto_bytes(output, PACKET_INTERNED, packets->fresh.data, packets->fresh.used);
    packets->fresh.used = 0;
    proto_close(output, packets->start);
    output_boundary(output);
}

void packets_free(struct packets *packets)
{
    forget_strings(packets);
    if (packets->deflater)
        deflateEnd(packets->deflater);
    free(packets->deflater);
    free(packets->fresh.data);
    free(packets->packed.data);
}
