"""Prints measured figures beside their targets."""

from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from subprocess import TimeoutExpired

from .client import BrokerError

DECIMALS = {"s": 2, "ms": 2, "µs": 1, "KiB": 2, "%": 1, "times": 2}


class Report:
    """Prints each figure as it is measured, and remembers misses."""

    def __init__(self) -> None:
        self.has_missed = False

    @contextmanager
    def case(self, title: str) -> Iterator[None]:
        """A case that raises an error counts as a miss, and the next one still runs."""
        print(title, flush=True)
        try:
            yield
        except (BrokerError, HTTPException, OSError, TimeoutExpired) as error:
            print(f"  FAILED: {error}", flush=True)
            self.has_missed = True

    def show(self, name: str, value: float, unit: str, verdict: str = "") -> None:
        figure = f"{value:,.{DECIMALS.get(unit, 0)}f}"
        print(f"  {name:<36}{figure:>11} {unit:<6}{verdict}".rstrip(), flush=True)

    def at_most(self, name: str, value: float, unit: str, limit: float) -> None:
        self.judge(name, value, unit, f"at most {limit:,.0f}", is_met=value <= limit)

    def at_least(self, name: str, value: float, unit: str, limit: float) -> None:
        self.judge(name, value, unit, f"at least {limit:,.0f}", is_met=value >= limit)

    def judge(
        self, name: str, value: float, unit: str, target: str, *, is_met: bool
    ) -> None:
        self.show(name, value, unit, f"{target:<22}{'ok' if is_met else 'MISSED'}")
        self.has_missed |= not is_met
