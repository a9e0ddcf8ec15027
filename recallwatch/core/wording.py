"""How figures and times are written for people."""

from collections.abc import Iterable
from datetime import datetime, timedelta


def ratio_text(value: float) -> str:
    """Write three decimals, or as many as keep a value from passing for exactly 0 or 1.

    >>> [ratio_text(value) for value in (0.8, 0.99996, 0.00002, 1)]
    ['0.800', '0.99996', '2e-05', '1.000']
    """
    if 0 < abs(value) < 0.0005:
        return f"{value:.1g}"
    return next((text for digits in range(3, 11) if float(text := f"{value:.{digits}f}") != 1), "1.000")


def day_text(time: datetime) -> str:
    return f"{time.day} {time:%b %Y}"


def moment_text(time: datetime) -> str:
    return f"{day_text(time)}, {time:%H:%M} UTC"


def period_text(start: datetime, end: datetime) -> str:
    if any(time.hour or time.minute for time in (start, end)):
        return f"{day_text(start)}, {start:%H:%M} to {moment_text(end)}"
    return " to ".join(dict.fromkeys([day_text(start), day_text(end - timedelta(days=1))]))


def duration_text(seconds: float) -> str:
    """Write a duration in its one most telling unit.

    >>> [duration_text(seconds) for seconds in (40, 600, 108_000, 864_000)]
    ['40 s', '10 min', '30 h', '10 days']
    """
    for length, unit in (86_400, "days"), (3600, "h"), (60, "min"):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def basis_text(basis: Iterable[str]) -> str:
    """Say what an estimate rests on.

    >>> basis_text(["sampling", "judge"])
    "sampling and a judge's verdicts"
    """
    return " and ".join("a judge's verdicts" if name == "judge" else name for name in basis)
