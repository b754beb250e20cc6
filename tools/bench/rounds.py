"""Compares measurements on a machine whose speed drifts."""

from collections.abc import Callable, Mapping
from statistics import median


def interleaved(rounds: int, trials: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Runs every trial once a round, and gives the median of each."""
    results = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: median(result[name] for result in results) for name in trials}
