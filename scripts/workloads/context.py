"""What a workload is given to work with."""

import math
from dataclasses import dataclass

from harness.broker import Broker
from harness.checking_client import CheckingClient
from harness.message_tracker import MessageTracker


@dataclass(frozen=True)
class Context:
    """One run of one workload."""

    broker: Broker
    tracker: MessageTracker
    # A name for the objects of this run. It is new each time, to expose leaks by name.
    name: str
    size: float

    def sized(self, count: int) -> int:
        return math.ceil(count * self.size)

    def bodies(self, count: int, size: int = 256) -> list[bytes]:
        return self.tracker.new_bodies(self.sized(count), size)

    def connect(self) -> CheckingClient:
        return CheckingClient(self.broker.uri)

    def collect(
        self, client: CheckingClient, queue: str, expected: list[bytes]
    ) -> None:
        self.tracker.check(expected, client.take(queue, len(expected)))

    def collect_unordered(
        self, client: CheckingClient, queue: str, expected: list[bytes]
    ) -> None:
        self.tracker.check(sorted(expected), sorted(client.take(queue, len(expected))))
