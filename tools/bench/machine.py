"""The hardware and kernel that the figures belong to."""

import os
import platform
import re
from pathlib import Path


def describe() -> str:
    processors = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", processors, re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"Hardware: {model[1] if model else platform.machine()}, "
        f"{len(os.sched_getaffinity(0))} CPUs, {memory:.0f} GiB"
        f"{', virtual machine' if ' hypervisor' in processors else ''}\n"
        f"Kernel:   Linux {platform.release()} on {platform.machine()}, "
        f"load average {os.getloadavg()[0]:.2f} at the start"
    )
