"""Marks up a Python program through ctypes. From the top of the repository:

    sudo build/tracebpf -- python3 tools/examples/word_count.py build/libtracebpf-markers.so FILE...
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_double, c_int64
from pathlib import Path


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


class Markers:
    def __init__(self, library: str) -> None:
        # PyDLL keeps the interpreter lock, so a marker never waits to get it back.
        self._c = ctypes.PyDLL(library)
        # Without argtypes, ctypes would cut integers to 32 bits and refuse floats.
        for name, argtypes in {
            "tracebpf_begin_ex": [c_char_p, c_char_p, c_char_p],
            "tracebpf_end": [],
            "tracebpf_arg_int": [c_char_p, c_int64],
            "tracebpf_arg_double": [c_char_p, c_double],
            "tracebpf_arg_str": [c_char_p, c_char_p],
            "tracebpf_counter": [c_char_p, c_double],
        }.items():
            function = getattr(self._c, name)
            function.argtypes, function.restype = argtypes, None

    @property
    def enabled(self) -> bool:
        return bool(self._c.tracebpf_enabled())

    @contextmanager
    def span(self, name: str, group: str = "", **arguments: int | float | str) -> Iterator[None]:
        """A span on this thread's stack, so do not `await` inside it."""
        self._c.tracebpf_begin_ex(encode(name), encode(group), None)
        try:
            self.annotate(**arguments)
            yield
        finally:
            self._c.tracebpf_end()

    def annotate(self, **arguments: int | float | str) -> None:
        """Puts values on the innermost span."""
        if not self.enabled:
            return
        for key, value in arguments.items():
            if isinstance(value, int):
                self._c.tracebpf_arg_int(encode(key), value)
            elif isinstance(value, float):
                self._c.tracebpf_arg_double(encode(key), value)
            else:
                self._c.tracebpf_arg_str(encode(key), encode(value))

    def counter(self, name: str, value: float) -> None:
        self._c.tracebpf_counter(encode(name), value)


def count_words(markers: Markers, path: str) -> int:
    with markers.span("file", path=path):
        with markers.span("read", "io"):
            data = Path(path).read_bytes()
        with markers.span("split"):
            words = len(data.split())
        markers.annotate(words=words, bytes_a_word=len(data) / max(words, 1))
    return words


def main(library: str, paths: list[str]) -> None:
    markers = Markers(library)
    total = 0
    for path in paths:
        try:
            total += count_words(markers, path)
        except OSError as error:
            print(error, file=sys.stderr)
        markers.counter("words", total)
    print(total)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("Usage: word_count.py LIBRARY FILE...")
    main(sys.argv[1], sys.argv[2:])
