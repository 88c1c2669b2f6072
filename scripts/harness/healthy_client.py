"""A well-behaved publisher and consumer, which the broker must serve at all times."""

import time
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event
from typing import Self

from . import wire
from .checking_client import CheckingClient
from .client import BrokerError
from .message_tracker import MessageTracker
from .waiting import wait_until

QUEUE = "healthy"
SMALL_MESSAGES = 10


class HealthyClient:
    """Publishes and consumes in the background, and records its slowest batch.

    A batch is one message of 1 MiB and some small ones, persistent and confirmed.
    """

    def __init__(self, uri: str, tracker: MessageTracker, pause_s: float) -> None:
        self.uri, self.tracker, self.pause_s = uri, tracker, pause_s
        self.publisher, self.consumer = CheckingClient(uri), CheckingClient(uri)
        self.publisher.declare(QUEUE)
        self.consumer.consume(QUEUE)
        self.in_flight: SimpleQueue[tuple[float, list[bytes]] | None] = SimpleQueue()
        self.batches, self.longest_s, self.is_stopping = 0, 0.0, Event()
        self.threads = ThreadPoolExecutor()
        self.tasks = [self.threads.submit(it) for it in (self.publish, self.consume)]

    def publish(self) -> None:
        try:
            while not self.is_stopping.wait(self.pause_s):
                start = time.monotonic()
                bodies = self.tracker.new_bodies(SMALL_MESSAGES)
                bodies += self.tracker.new_bodies(1, wire.MIB)
                self.in_flight.put((start, bodies))
                self.publisher.send(bodies, QUEUE)
                self.longest_s = max(self.longest_s, time.monotonic() - start)
        finally:
            self.in_flight.put(None)

    def consume(self) -> None:
        while batch := self.in_flight.get():
            start, bodies = batch
            self.tracker.check(bodies, [self.consumer.ack_next() for _ in bodies])
            self.longest_s = max(self.longest_s, time.monotonic() - start)
            self.batches += 1

    def check(self) -> None:
        """Raises the error, if the publisher or the consumer has failed."""
        for task in self.tasks:
            if task.done() and (error := task.exception()):
                raise BrokerError(f"the healthy client failed: {error}") from error

    def await_batches(self, count: int) -> None:
        goal = self.batches + count

        def is_served() -> bool:
            self.check()
            return self.batches >= goal

        wait_until("the healthy client is served", is_served)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.is_stopping.set()
        try:
            if not error:
                self.threads.shutdown()
                self.check()
                with self.publisher, self.consumer:
                    pass
                # Whatever came twice or was not acked is in the queue by now.
                with CheckingClient(self.uri) as client:
                    client.expect_depth([QUEUE], 0)
        finally:
            self.publisher.abort()
            self.consumer.abort()
