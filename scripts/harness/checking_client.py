"""An AMQP client that parses every delivery and confirm, to check correctness."""

import struct
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from socket import SHUT_RDWR
from typing import NamedTuple, Self

from . import wire
from .client import BrokerError, Client

DELIVER, ACK, NACK = (60, 60), (60, 80), (60, 120)
PREFETCH = 100


class Delivery(NamedTuple):
    tag: int
    properties: bytes
    body: bytes


class CheckingClient(Client):
    """Collects the deliveries and confirms that arrive while it waits for a reply."""

    def __init__(self, uri: str, heartbeat_s: int = 0) -> None:
        self.deliveries: deque[Delivery] = deque()
        self.unconfirmed: set[int] = set()
        self.published = 0
        super().__init__(uri, heartbeat_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Closes with `connection.close`, unless an error is being raised."""
        try:
            if not error:
                self.call(wire.method(10, 50, b"\0\xc8" + bytes(5)), 10, 51)
        finally:
            self.close()

    def abort(self) -> None:
        """Closes the socket at once, which also wakes a thread that is reading it."""
        with suppress(OSError):
            self.socket.shutdown(SHUT_RDWR)
        self.close()

    def read_method(self) -> bytes | None:
        """Returns the next method. Records a delivery or confirm and returns None."""
        while not (payload := self.read_frame()):
            pass  # a heartbeat
        kind, fields = struct.unpack_from(">HH", payload), payload[4:]
        if kind == DELIVER:
            [tag] = struct.unpack_from(">Q", fields, 1 + fields[0])
            header, body = self.read_frame(), bytearray()
            while len(body) < int.from_bytes(header[4:12]):
                body += self.read_frame()
            self.deliveries.append(Delivery(tag, header[12:], bytes(body)))
        elif kind == ACK:
            tag, multiple = struct.unpack(">Q?", fields)
            if tag not in self.unconfirmed:
                raise BrokerError(f"publish {tag} was confirmed twice, or never made")
            earlier = {it for it in self.unconfirmed if multiple and it < tag}
            self.unconfirmed -= earlier | {tag}
        elif kind == NACK:
            raise BrokerError("a publish was nacked")
        else:
            return payload
        return None

    def read_delivery_or_confirm(self) -> None:
        if payload := self.read_method():
            raise BrokerError(f"unexpectedly got {payload!r}")

    def expect(self, class_id: int, method_id: int) -> bytes:
        while not (payload := self.read_method()):
            pass
        if struct.unpack_from(">HH", payload) != (class_id, method_id):
            raise BrokerError(f"expected {class_id}.{method_id}, got {payload!r}")
        return payload[4:]

    def declare(
        self, queue: str, flags: int = wire.DURABLE, **arguments: int | str
    ) -> None:
        """An argument such as `max_length` stands for `x-max-length`."""
        named = {f"x-{key.replace('_', '-')}": it for key, it in arguments.items()}
        self.call(wire.declare(queue, flags, wire.table(named)), 50, 11)

    def declare_exchange(self, name: str, kind: str, *, delays: bool = False) -> None:
        arguments = wire.table({"x-delayed-type": kind} if delays else {})
        kind = "x-delayed-message" if delays else kind
        self.call(wire.declare_exchange(name, kind, wire.DURABLE, arguments), 40, 11)

    def bind(self, queue: str, exchange: str, key: str) -> None:
        self.call(wire.bind(queue, exchange, key), 50, 21)

    def delete(self, queue: str) -> int:
        """Returns how many messages the queue held."""
        return int.from_bytes(self.call(wire.delete(queue), 50, 41))

    def delete_exchange(self, name: str) -> None:
        self.call(wire.method(40, 20, b"\0\0" + wire.short(name) + b"\0"), 40, 21)

    def consume(self, queue: str, flags: int = 0) -> None:
        self.call(wire.qos(PREFETCH), 60, 11)
        self.call(wire.consume(queue, flags), 60, 21)

    def cancel(self, queue: str) -> None:
        """Cancels the consumer whose tag is the queue's name."""
        self.call(wire.method(60, 30, wire.short(queue) + b"\0"), 60, 31)

    def publish(self, publishes: Iterable[bytes]) -> None:
        """Sends already encoded publishes, and returns when all are confirmed."""
        if not self.published:  # confirm.select, before the first publish
            self.call(wire.method(85, 10, b"\0"), 85, 11)
        for publish in publishes:
            self.published += 1
            self.unconfirmed.add(self.published)
            self.socket.sendall(publish)
        while self.unconfirmed:
            self.read_delivery_or_confirm()

    def send(
        self,
        bodies: Iterable[bytes],
        key: str,
        properties: bytes = wire.PERSISTENT,
        exchange: str = "",
    ) -> None:
        """Publishes one message per body, and returns when all are confirmed."""
        self.publish(wire.publish(key, properties, exchange, it) for it in bodies)

    def next_delivery(self) -> Delivery:
        """Waits for the next delivery, and does not ack it."""
        while not self.deliveries:
            self.read_delivery_or_confirm()
        return self.deliveries.popleft()

    def ack_next(self) -> bytes:
        """Acks the next delivery, and returns its body."""
        delivery = self.next_delivery()
        self.socket.sendall(wire.ack(delivery.tag))
        return delivery.body

    def take(self, queue: str, count: int) -> list[bytes]:
        """Consumes and acks `count` messages, and checks that no more are ready."""
        self.consume(queue)
        bodies = [self.ack_next() for _ in range(count)]
        self.expect_depth([queue], 0)
        self.cancel(queue)
        if self.deliveries:
            raise BrokerError(f"{queue} delivered more than {count:,} messages")
        return bodies
