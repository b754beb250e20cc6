"""An empty BPF program on the marker sites: what the kernel charges before we do anything."""

from ..child import Child, check_count
from ..settings import Settings
from ..workload import Firing, fire, started

CHECKED_PAIRS = 1000
MARKERS_A_CALIBRATION = 127


def probe(settings: Settings, pairs: int, *options: str) -> tuple[Firing, Child]:
    with started(settings.program("loop"), pairs, "literal") as workload:
        with Child(settings.program("empty_probe"), workload.pid, *options) as prober:
            prober.expect("attached ")
            fired = fire(workload)
            prober.finish()
    return fired, prober


def check_sites(settings: Settings) -> str:
    """An empty program cannot count, so one that does stands in. Gives the kind of link."""
    fired, prober = probe(settings, CHECKED_PAIRS, "count")
    hits = fired.markers + fired.markers // MARKERS_A_CALIBRATION
    check_count("hits of the baseline probe", int(prober.expect("counted ")), hits)
    return prober.expect("attached ")


def cost(settings: Settings, pairs: int) -> float:
    return probe(settings, pairs)[0].cost
