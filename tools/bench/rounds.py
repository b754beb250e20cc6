"""Compares measurements on a machine whose speed drifts."""

from collections.abc import Callable, Mapping
from statistics import median


def each_round(rounds: int, trials: Mapping[str, Callable[[], float]]) -> list[dict[str, float]]:
    """Runs every trial once a round."""
    return [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]


def medians(results: list[dict[str, float]]) -> dict[str, float]:
    return {name: median(result[name] for result in results) for name in results[0]}


def interleaved(rounds: int, trials: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    return medians(each_round(rounds, trials))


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
