"""An AMQP client for benchmarks. To keep up, it counts deliveries without parsing."""

import re
import socket
import struct
import time
from collections.abc import Iterator
from itertools import islice
from urllib.parse import unquote, urlsplit

from .wire import (
    BODY,
    END_OF_BODY,
    NO_WAIT,
    PASSIVE,
    PROTOCOL_HEADER,
    TRANSIENT,
    close_channel,
    consume,
    declare,
    get,
    method,
    open_channel,
    publish,
    qos,
    start_ok,
    tune_and_open,
)

TIMEOUT_S = 120
BATCH_MESSAGES = 1_000
UNCONFIRMED_MAX = 10_000
UNACKED_MAX = 10_000
READ_BYTES = 1 << 20

# A channel.close or connection.close that ends the input, and its reason.
CLOSE = re.compile(
    rb"\x01\0[\0\x01]\0\0..\0(?:\x14\0\x28|\x0a\0\x32)...(.*)....\xce\Z", re.DOTALL
)
CLOSE_BYTES_MAX = 274


class BrokerError(Exception):
    """The broker misbehaved, so the case cannot go on."""


class Client:
    """A connection with one channel, which moves messages in whole batches."""

    def __init__(self, uri: str, heartbeat_s: int = 0) -> None:
        """The client sends no heartbeats: if it asks for them, it is closed after two."""
        parts = urlsplit(uri)
        address = (parts.hostname, parts.port or 5672)
        self.socket = socket.create_connection(address, TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.call(PROTOCOL_HEADER, 10, 10)
        user, password = parts.username or "guest", parts.password or "guest"
        self.call(start_ok(unquote(user), unquote(password)), 10, 30)
        self.call(tune_and_open(unquote(parts.path[1:]) or "/", heartbeat_s), 10, 41)
        self.call(open_channel(1), 20, 11)

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def read_frame(self) -> bytes:
        head = self.input.read(7)
        if len(head) < 7:
            raise BrokerError("the broker closed the connection")
        return self.input.read(int.from_bytes(head[3:]) + 1)[:-1]

    def expect(self, class_id: int, method_id: int) -> bytes:
        """Returns the fields of the next method, which must be this one."""
        while not (payload := self.read_frame()):
            pass  # a heartbeat
        if struct.unpack_from(">HH", payload) != (class_id, method_id):
            raise BrokerError(f"expected {class_id}.{method_id}, got {payload!r}")
        return payload[4:]

    def call(self, request: bytes, class_id: int, method_id: int) -> bytes:
        self.socket.sendall(request)
        return self.expect(class_id, method_id)

    def arrivals(self, mark: bytes, count: int) -> Iterator[int]:
        """Reads until `count` frames have ended in `mark`, and yields each new total."""
        mark, rest, received = mark + b"\xce", b"", 0
        while received < count:
            data = self.input.read1(READ_BYTES)
            if not data:
                raise BrokerError("the broker closed the connection")
            if close := CLOSE.search(data[-CLOSE_BYTES_MAX:]):
                raise BrokerError(f"the broker refused: {close[1]!r}")
            data = rest + data
            rest = data[1 - len(mark) :]
            if arrived := data.count(mark):
                received += arrived
                yield received

    def skip(self, mark: bytes, count: int) -> None:
        for _ in self.arrivals(mark, count):
            pass

    def renew_channel(self) -> None:
        """Requeues what is unacked, and starts delivery tags again at 1."""
        self.call(close_channel(1), 20, 41)
        self.call(open_channel(1), 20, 11)

    def depth(self, queue: str) -> int:
        return int.from_bytes(self.call(declare(queue, PASSIVE), 50, 11)[-8:-4])

    def expect_depth(self, queues: list[str], expected: int) -> None:
        depth = sum(map(self.depth, queues))
        if depth != expected:
            raise BrokerError(f"the queues hold {depth:,} messages, not {expected:,}")

    def peek(self, queue: str) -> None:
        """Gets a message and requeues it."""
        self.call(get(queue, no_ack=False), 60, 71)
        self.read_frame()
        if self.read_frame() != BODY:
            raise BrokerError("a body has changed")
        self.renew_channel()

    def round_trip_ms(self, queue: str) -> float:
        """Times one transient message through a queue that this client consumes."""
        message, start = publish(queue, TRANSIENT), time.monotonic()
        self.call(message, 60, 60)
        self.read_frame()
        self.read_frame()
        return (time.monotonic() - start) * 1000

    def fill(self, publishes: Iterator[bytes], count: int) -> None:
        """Publishes `count` messages, and returns when all are confirmed."""
        self.call(method(85, 10, b"\0"), 85, 11)
        sent = confirmed = 0
        early: set[int] = set()
        while confirmed < count:
            batch = min(BATCH_MESSAGES, count - sent)
            if batch and sent + batch - confirmed <= UNCONFIRMED_MAX:
                self.socket.sendall(b"".join(islice(publishes, batch)))
                sent += batch
                continue
            tag, multiple = struct.unpack(">Q?", self.expect(60, 80))
            if multiple:
                confirmed = max(confirmed, tag)
                early = {other for other in early if other > tag}
            else:
                early.add(tag)
            while confirmed + 1 in early:
                confirmed += 1
                early.remove(confirmed)

    def drain(self, queues: list[str], count: int) -> None:
        """Consumes from all queues at once, and acks `count` messages."""
        prefetch = max(10, UNACKED_MAX // len(queues))
        self.call(qos(prefetch), 60, 11)
        self.socket.sendall(b"".join(consume(queue, NO_WAIT) for queue in queues))
        for received in self.arrivals(END_OF_BODY, count):
            self.socket.sendall(method(60, 80, struct.pack(">Q?", received, True)))
        self.renew_channel()
