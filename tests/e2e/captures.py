"""Just enough of the capture format, as docs/internals/capture.md gives it."""
import io
import struct
import zlib

CHUNK = struct.Struct("<4sIIIQQQII")
THREAD, NUMBER, KIND = 0, 1, 9
BEGIN, END, TICK = 1, 2, 48  # kinds
STRINGS = 2, 7, 8, 48


def chunks_of(data):
    assert data[:12] == b"\x89TBPF\r\n\x1a\x02\0\0\0"
    at = 12
    while at < len(data):
        magic, version, size, *_, payload_sum, header_sum = CHUNK.unpack_from(data, at)
        assert (magic, version, header_sum) == (b"\x89CHK", 2, zlib.crc32(data[at:at + 44]))
        assert payload_sum == zlib.crc32(data[at + 48:at + 48 + size])
        yield at
        at += 48 + size


def read_number(payload):
    """0 at the end, which is also the head of the completion record."""
    number = shift = 0
    while byte := payload.read(1):
        number |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            break
    return number


def read_difference(payload):
    number = read_number(payload)
    return (number >> 1) ^ -(number & 1)


def skip_string(payload):
    size = read_number(payload)
    if size % 2:
        payload.read(size // 2)
    elif size:
        read_number(payload)


def events_in(payload):
    slots, thread = {}, 0
    while head := read_number(payload):
        fields = slots.setdefault(head // 2, [0] * 64)
        fields[THREAD] = thread
        read_difference(payload)
        mask = read_number(payload) if head % 2 else 0
        for bit in filter(lambda bit: mask >> bit & 1, range(mask.bit_length())):
            if bit in STRINGS:
                skip_string(payload)
            else:
                fields[bit] = (fields[bit] + read_difference(payload)) % 2**64
        thread = fields[THREAD] % 2**32
        yield fields[KIND], thread, fields[NUMBER]


def events_of(data):
    """The kind, thread and number of each."""
    for at in chunks_of(data):
        size = CHUNK.unpack_from(data, at)[2]
        yield from events_in(io.BytesIO(data[at + 48:at + 48 + size]))
