"""A well-behaved publisher and consumer, who must be served whatever else goes on."""

import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event
from typing import Self

from . import wire
from .client import BrokerError
from .ledger import Ledger
from .session import Session
from .waiting import wait_until

QUEUE = "bystander"
SMALL_MESSAGES = 10


class Bystander:
    """Each lap is one message of 1 MiB and some small ones, persistent and confirmed."""

    def __init__(self, uri: str, ledger: Ledger, pause_s: float) -> None:
        self.uri, self.ledger, self.pause_s = uri, ledger, pause_s
        self.publisher, self.consumer = Session(uri), Session(uri)
        self.publisher.declare(QUEUE)
        self.consumer.consume(QUEUE)
        self.under_way: SimpleQueue[tuple[float, list[bytes]] | None] = SimpleQueue()
        self.laps, self.longest_s, self.is_leaving = 0, 0.0, Event()
        self.threads = ThreadPoolExecutor()
        self.tasks = [self.threads.submit(it) for it in (self.publish, self.consume)]

    def publish(self) -> None:
        try:
            while not self.is_leaving.wait(self.pause_s):
                start = time.monotonic()
                bodies = self.ledger.issue(SMALL_MESSAGES)
                bodies += self.ledger.issue(1, wire.MIB)
                self.under_way.put((start, bodies))
                self.publisher.send(bodies, QUEUE)
                self.longest_s = max(self.longest_s, time.monotonic() - start)
        finally:
            self.under_way.put(None)

    def consume(self) -> None:
        while lap := self.under_way.get():
            start, bodies = lap
            self.ledger.settle(bodies, [self.consumer.next_body() for _ in bodies])
            self.longest_s = max(self.longest_s, time.monotonic() - start)
            self.laps += 1

    def check(self) -> None:
        """Raises what has gone wrong on either thread."""
        for task in self.tasks:
            if task.done() and (error := task.exception()):
                raise BrokerError(f"the bystander failed: {error}") from error

    def await_laps(self, count: int) -> None:
        goal = self.laps + count

        def is_served() -> bool:
            self.check()
            return self.laps >= goal

        wait_until("the bystander is served", is_served)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.is_leaving.set()
        try:
            if not error:
                self.threads.shutdown()
                self.check()
                with self.publisher, self.consumer:
                    pass
                # Whatever came twice or was not acked is in the queue by now.
                with Session(self.uri) as session:
                    session.expect_depth([QUEUE], 0)
        finally:
            self.publisher.cut()
            self.consumer.cut()
