"""What a running tracer holds: memory, descriptors, entries in its BPF maps, and disk space."""

import ctypes
import os
import platform
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .resident import kibibytes

SYS_BPF = {"x86_64": 321, "aarch64": 280}[platform.machine()]
MAP_GET_NEXT_KEY, MAP_GET_FD_BY_ID = 4, 14
HASH_TYPES = {"1", "9"}  # plain and LRU; the other maps have a fixed size

libc = ctypes.CDLL(None)


def bpf(command: int, request: bytes) -> int:
    return int(libc.syscall(SYS_BPF, command, ctypes.create_string_buffer(request), len(request)))


def count_entries(map_id: int) -> int:
    fd = bpf(MAP_GET_FD_BY_ID, struct.pack("=I", map_id))
    key = ctypes.create_string_buffer(512)
    address, count = ctypes.addressof(key), 0
    while not bpf(MAP_GET_NEXT_KEY, struct.pack("=IIQQ", fd, 0, address if count else 0, address)):
        count += 1
    os.close(fd)
    return count


def descriptors(process: Path) -> Iterator[tuple[str, os.stat_result]]:
    for entry in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            yield (process / "fdinfo" / entry.name).read_text(), entry.stat()


def footprint(pid: int, folder: Path) -> dict[str, float]:
    """With its helpers. Disk space is that of the folder, and of deleted files that they hold."""
    tracer = Path(f"/proc/{pid}")
    processes, memory = [tracer], 0
    opened: list[tuple[str, os.stat_result]] = []
    for children in tracer.glob("task/*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            processes += [Path(f"/proc/{child}") for child in children.read_text().split()]
    for process in processes:
        with suppress(FileNotFoundError, ProcessLookupError):
            memory += kibibytes("RssAnon", (process / "status").read_text())
            opened += descriptors(process)
    maps = [dict(re.findall(r"(map_\w+):\s+(\d+)", info)) for info, _ in opened]
    hashes = {int(one["map_id"]) for one in maps if one.get("map_type") in HASH_TYPES}
    files = [status for _, status in opened if status.st_nlink == 0]
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            files.append(path.stat())
    return {
        "memory": memory / 1024,
        "descriptors": len(opened),
        "entries": sum(map(count_entries, hashes)),
        "disk": sum({status.st_ino: status.st_blocks for status in files}.values()) / 2048,
    }
