"""Makes and checks trace files that are too large to hold in memory."""

import math
from pathlib import Path

CHUNK = 1 << 22
NESTING = 4


def occurrences(path: Path, pattern: bytes) -> int:
    count, tail = 0, b""
    with path.open("rb") as file:
        while chunk := file.read(CHUNK):
            count += (tail + chunk).count(pattern)
            tail = (tail + chunk[-len(pattern) :])[1 - len(pattern) :]
    return count


def write_shuffled(path: Path, spans: int) -> None:
    """Chrome `X` events that nest, on four threads, with neighbours in the file far apart in time."""
    # A stride with no factor in common with the count visits every span once.
    stride = int(spans * 0.618)
    while math.gcd(stride, spans) != 1:
        stride += 1
    with path.open("w") as file:
        for position in range(spans):
            index = position * stride % spans
            tree, depth = divmod(index, NESTING)
            file.write(
                f'{"," if position else "["}{{"ph":"X","name":"span_{index % 40}","pid":1,'
                f'"tid":{1 + tree % 4},"ts":{10 * tree + depth},"dur":{9 - 2 * depth}}}\n'
            )
        file.write("]\n")
