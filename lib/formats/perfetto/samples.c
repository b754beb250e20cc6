#include "lib/formats/perfetto/state.h"
#include "lib/model/call_stack.h"

#define MAX_SAMPLE_FRAMES 256
#define FIELD_BYTES (2 * VARINT_MAX_BYTES)

enum {
    PACKET_PERF_SAMPLE = 66,
    SAMPLE_CPU = 1,
    SAMPLE_PID = 2,
    SAMPLE_TID = 3,
    SAMPLE_STACK = 4,
    SAMPLE_MODE = 5,
    MAPPING_PATH = 7,
    FRAME_FUNCTION = 2,
    FRAME_MAPPING = 3,
    FRAME_ADDRESS = 4,
    STACK_FRAME = 2,

    MODE_KERNEL = 1,
    MODE_USER = 2,
};

static char *put_field(char *cursor, unsigned field, uint64_t value)
{
    return varint_put(varint_put(cursor, field << 3 | PROTO_VARINT), value);
}

static uint64_t intern_fields(struct packets *packets, enum interned_kind kind, const char *fields,
                              const char *end)
{
    return packet_intern_message(packets, kind, (struct text){fields, (size_t)(end - fields)});
}

static uint64_t intern_frame(struct packets *packets, const struct stack_line *line)
{
    char fields[3 * FIELD_BYTES];
    uint64_t function = packet_intern(packets, INTERNED_FUNCTION, line->function);
    uint64_t mapping = intern_fields(
        packets, INTERNED_MAPPING, fields,
        put_field(fields, MAPPING_PATH, packet_intern(packets, INTERNED_PATH, line->file)));
    char *end = put_field(put_field(fields, FRAME_FUNCTION, function), FRAME_MAPPING, mapping);

    return intern_fields(packets, INTERNED_FRAME, fields, put_field(end, FRAME_ADDRESS, 0));
}

void samples_write(struct tracks *tracks, const struct sample *sample, uint64_t time)
{
    struct packets *packets = tracks->packets;
    uint64_t frames[MAX_SAMPLE_FRAMES];
    char fields[MAX_SAMPLE_FRAMES * FIELD_BYTES], *end = fields;
    struct text rest = sample->frames;
    bool is_in_kernel = false;
    size_t count = 0;

    tracks_thread(tracks, sample->pid, sample->tid);

    struct output *output = packet_open(packets, time);
    for (struct stack_line line; count < MAX_SAMPLE_FRAMES && call_stack_next(&rest, &line);) {
        frames[count++] = intern_frame(packets, &line);
        is_in_kernel |= line.is_kernel;
    }
    while (count)
        end = put_field(end, STACK_FRAME, frames[--count]);

    uint64_t stack = intern_fields(packets, INTERNED_STACK, fields, end);
    size_t start = proto_open(output, PACKET_PERF_SAMPLE);
    proto_number(output, SAMPLE_CPU, sample->cpu);
    proto_number(output, SAMPLE_PID, sample->pid);
    proto_number(output, SAMPLE_TID, sample->tid);
    proto_number(output, SAMPLE_STACK, stack);
    proto_number(output, SAMPLE_MODE, is_in_kernel ? MODE_KERNEL : MODE_USER);
    proto_close(output, start);
    packet_close(packets);
}
