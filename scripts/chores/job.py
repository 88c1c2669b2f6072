"""What a chore is given."""

import math
from dataclasses import dataclass

from rig.broker import Broker
from rig.ledger import Ledger
from rig.session import Session


@dataclass(frozen=True)
class Job:
    broker: Broker
    ledger: Ledger
    # Never used before, so that whatever the broker keeps by name piles up.
    name: str
    size: float

    def sized(self, count: int) -> int:
        return math.ceil(count * self.size)

    def bodies(self, count: int, size: int = 256) -> list[bytes]:
        return self.ledger.issue(self.sized(count), size)

    def connect(self) -> Session:
        return Session(self.broker.uri)

    def collect(self, session: Session, queue: str, expected: list[bytes]) -> None:
        self.ledger.settle(expected, session.take(queue, len(expected)))

    def collect_unordered(
        self, session: Session, queue: str, expected: list[bytes]
    ) -> None:
        self.ledger.settle(sorted(expected), sorted(session.take(queue, len(expected))))
