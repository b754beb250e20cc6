"""Exact counts while every CPU of a larger machine writes to the one ring."""

import os

import pytest

pytestmark = [pytest.mark.guest, pytest.mark.slow, pytest.mark.many_cpus]

CPUS, THREADS, SPANS = 8, 2, 1500


@pytest.mark.both_modes
def test_eight_cpus_lose_nothing(lab):
    assert os.cpu_count() == CPUS
    puppets = [lab.puppet("taskset", "-c", cpu, lab.program("puppet")) for cpu in range(CPUS)]
    tracer = lab.tracer(
        "--name", "puppet", "--sched", "-o", "stats:run1.stats", "-o", "run1.csv", outputs=False
    )
    for puppet in puppets:
        puppet.warm_up()
    for puppet in puppets:
        puppet.tell(f"threads {THREADS} {SPANS}")
    for puppet in puppets:
        puppet.hear()
    stats, spans = tracer.stop().stats, CPUS * THREADS * SPANS
    assert (stats["events"], stats["lost"], stats["blind"], stats["incomplete"]) == (
        4 * spans,
        0,
        0,
        0,
    )
    assert tracer.table["work"]["count"] == spans and stats["sched"]["records_lost"] == 0
