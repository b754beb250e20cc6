"""Just enough of the protobuf wire format."""


def take_field(data):
    """Splits off a protobuf field that has a length: returns its number, its bytes and the rest."""
    numbers = []
    for _ in range(2):
        size = next(i for i, byte in enumerate(data) if byte < 0x80) + 1
        numbers.append(sum((byte & 0x7F) << 7 * i for i, byte in enumerate(data[:size])))
        data = data[size:]
    return numbers[0] >> 3, data[:numbers[1]], data[numbers[1]:]


def field(number, data):
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data
