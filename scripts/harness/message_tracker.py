"""Makes unique message bodies, and checks that each one arrives."""

from collections import Counter
from itertools import count
from threading import Lock

from .client import BrokerError


class MessageTracker:
    """Counts the messages and bytes that have arrived intact."""

    def __init__(self) -> None:
        self.numbers, self.lock = count(), Lock()
        self.messages = self.bytes = 0

    def new_bodies(self, messages: int, size: int = 256) -> list[bytes]:
        """Each body repeats its own number, so that a mix of two bodies is noticed."""
        with self.lock:
            numbers = [next(self.numbers) for _ in range(messages)]
        return [number.to_bytes(8) * (size // 8) for number in numbers]

    def check(self, expected: list[bytes], received: list[bytes]) -> None:
        """Checks that every body has arrived once, whole, and in the expected order."""
        if received != expected:
            lost = (Counter(expected) - Counter(received)).total()
            extra = (Counter(received) - Counter(expected)).total()
            fault = f"{lost:,} are lost and {extra:,} doubled or changed"
            fault = fault if lost or extra else "some are out of order"
            raise BrokerError(f"of {len(expected):,} messages, {fault}")
        with self.lock:
            self.messages += len(received)
            self.bytes += sum(map(len, received))
