"""Compares measurements on a machine whose speed drifts."""

from collections.abc import Callable, Mapping
from statistics import median


def interleaved(rounds: int, trials: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Runs every trial once a round, and gives the median of each."""
    results = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: median(result[name] for result in results) for name in trials}


def added(
    rounds: int, base: Callable[[], float], trials: Mapping[str, Callable[[], float]]
) -> dict[str, float]:
    """The median of what each trial adds to `base` just before and after it; and base's, as ""."""
    bases = [base()]
    extra: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            result = trial()
            bases.append(base())
            extra[name].append(result - (bases[-2] + bases[-1]) / 2)
    return {"": median(bases), **{name: median(values) for name, values in extra.items()}}
