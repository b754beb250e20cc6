"""Compares measurements on a machine whose speed drifts."""

from collections.abc import Callable, Mapping
from statistics import median

from .workload import Firing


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


def added_at_one_speed(
    rounds: int, base: Callable[[], Firing], trials: Mapping[str, Callable[[], Firing]]
) -> dict[str, float]:
    """As `added`, for the cost of a marker, scaled to the machine's median speed."""
    references: list[int] = []

    def relative(trial: Callable[[], Firing]) -> Callable[[], float]:
        def run() -> float:
            fired = trial()
            references.append(fired.reference)
            return fired.cost / fired.reference

        return run

    costs = added(rounds, relative(base), {name: relative(one) for name, one in trials.items()})
    return {name: cost * median(references) for name, cost in costs.items()}
