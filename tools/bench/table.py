"""The table of results."""

from dataclasses import dataclass

VERDICTS = {True: "met", False: "MISSED", None: ""}


@dataclass(frozen=True)
class Row:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


def figure(value: float, unit: str) -> str:
    digits = 0 if isinstance(value, int) or value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{digits}f} {unit}".rstrip()


def note(what: str, value: float, unit: str = "") -> Row:
    return Row(what, figure(value, unit))


def at_most(what: str, value: float, limit: float, unit: str) -> Row:
    return Row(what, figure(value, unit), f"at most {limit:.3g} {unit}", value <= limit)


def at_least(what: str, value: float, limit: float, unit: str) -> Row:
    return Row(what, figure(value, unit), f"at least {limit:.3g} {unit}", value >= limit)


def under(what: str, value: float, limit: float, unit: str) -> Row:
    return Row(what, figure(value, unit), f"under {limit:g} {unit}", value < limit)


def none_of(what: str, count: int) -> Row:
    return Row(what, f"{count:,}", "0", count == 0)


def render(rows: list[Row]) -> str:
    lines = [("what", "measured", "target", "")]
    lines += [(row.what, row.measured, row.target, VERDICTS[row.met]) for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
