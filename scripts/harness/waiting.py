"""Waits for a state, so that no check depends on how fast the machine is."""

import time
from collections.abc import Callable

from .client import TIMEOUT_S, BrokerError


def wait_until(state: str, is_reached: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not is_reached():
        if time.monotonic() > deadline:
            raise BrokerError(f"waited {TIMEOUT_S} s in vain until {state}")
        time.sleep(0.1)
