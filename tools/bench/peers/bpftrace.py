"""bpftrace printing each marker's thread, time and name to a file."""

from ..child import Child, check_count
from ..settings import Settings, scratch
from ..workload import SPAN_NAME, fire, started

# BEGIN runs before the other probes are live, so this is the only sign that they are.
ATTACHED = "__BPFTRACE_NOTIFY_PROBES_ATTACHED"
# With its default buffer bpftrace drops events, which is cheaper than recording them.
ENVIRONMENT = ["env", f"{ATTACHED}=1", "BPFTRACE_PERF_RB_PAGES=8192"]
SCRIPT = r"""
usdt:FILE:tracebpf:begin { printf("%d %llu %s\n", tid, nsecs, str(arg0)); }
usdt:FILE:tracebpf:end { printf("%d %llu end\n", tid, nsecs); }
"""


def cost(settings: Settings, pairs: int) -> float:
    loop = settings.program("loop")
    script = SCRIPT.replace("FILE", str(loop))
    with scratch() as folder, started(loop, pairs, "literal") as workload:
        file = folder / "printed"
        with Child(*ENVIRONMENT, "bpftrace", "-p", workload.pid, "-o", file, "-e", script) as peer:
            peer.expect(ATTACHED)
            fired = fire(workload)
            # SIGINT can make it discard its backlog.
            peer.wait_until_asleep()
            peer.interrupt()
            peer.finish()
        printed = file.read_text()
    lines = printed.count(f" {SPAN_NAME}\n") + printed.count(" end\n")
    check_count("lines from bpftrace", lines, fired.markers)
    return fired.cost
