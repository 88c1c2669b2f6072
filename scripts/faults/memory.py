"""Clients that try to make the broker hold far more than its memory limit."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import repeat

from harness import wire
from harness.checking_client import CheckingClient
from harness.client import Client
from harness.waiting import wait_until
from harness.wire import FRAME_BYTES_MAX, KIB, MIB, NO_WAIT, TRANSIENT

from .case import Case, discard_input


def expect_all_back(case: Case, consumers: list[CheckingClient], count: int) -> None:
    for consumer in consumers:
        consumer.abort()
    client = case.connect()
    wait_until(f"{count:,} messages are back", lambda: client.depth("work") == count)
    case.report.show("messages back in their queue", count, "")


def stalled_consumers(case: Case) -> None:
    """hundreds of consumers that never read"""
    case.start()
    with case.watched():
        publisher = case.connect()
        publisher.declare("work")
        consumers = [case.connect() for _ in range(case.sized(300))]
        for consumer in consumers:
            consumer.call(wire.consume("work", 0), 60, 21)
        # Enough to fill the kernel's buffers for each, and to leave some over.
        count = 20 * len(consumers)
        publisher.send(repeat(bytes(256 * KIB), count), "work", TRANSIENT)
        case.let_run()
        expect_all_back(case, consumers, count)


def unread_replies(case: Case) -> None:
    """clients that never read their replies or returns"""
    case.start()
    with case.watched():
        case.connect().declare(long_name := "q" * 255)
        declares = wire.declare(long_name, wire.PASSIVE) * 1_000
        unroutable = wire.begin_publish("nowhere", mandatory=True)
        unroutable += wire.header(256 * KIB, TRANSIENT) + wire.parts(bytes(256 * KIB))
        floods = [declares] * case.sized(10) + [unroutable] * case.sized(40)
        case.let_run([case.push(case.connect(), repeat(it, 100)) for it in floods])


def half_messages(case: Case) -> None:
    """connections with thousands of channels, and half a large message on each"""

    def halves() -> Iterator[bytes]:
        for channel in range(2, 2_002):
            yield (
                wire.open_channel(channel)
                + wire.begin_publish("nowhere", channel=channel)
                + wire.header(256 * KIB, TRANSIENT, channel)
                + wire.parts(bytes(128 * KIB), channel)
            )

    case.start()
    with case.watched():
        clients = [case.connect() for _ in range(case.sized(6))]
        case.let_run([case.push(client, halves()) for client in clients])


def half_frames(case: Case) -> None:
    """thousands of connections that each stop just before the end of one frame"""
    body = bytes(FRAME_BYTES_MAX - 8)
    unfinished = wire.publish("nowhere", TRANSIENT, body=body)[:-5]
    case.start()
    with case.watched():
        for client in [case.connect() for _ in range(case.sized(3_000))]:
            with suppress(ConnectionError):
                client.socket.sendall(unfinished)
        case.let_run()


def open_transactions(case: Case) -> None:
    """transactions of 200 MiB, in large messages or small, that are never committed"""
    large = wire.publish("work", TRANSIENT, body=bytes(MIB))
    small = wire.publish("work", TRANSIENT, body=bytes(KIB)) * KIB
    case.start()
    with case.watched():
        (owner := case.connect()).declare("work")
        senders = []
        for one_mib in [large, small] * case.sized(3):
            (client := case.connect()).call(wire.method(90, 10), 90, 11)
            senders.append(case.push(client, repeat(one_mib, 200)))
        case.let_run(senders)
        owner.expect_depth(["work"], 0)


def no_acks(case: Case) -> None:
    """consumers without prefetch that read millions of messages and ack none"""
    case.start()
    with case.watched():
        case.connect().declare("work")
        consumers = [case.connect() for _ in range(4)]
        for consumer in consumers:
            consumer.socket.sendall(wire.consume("work", NO_WAIT))
            case.in_background(partial(discard_input, consumer.socket))
        count, publish = (
            case.sized(3_000_000),
            wire.publish("work", TRANSIENT, body=b"."),
        )
        with closing(Client(case.broker.uri)) as publisher:
            publisher.fill(repeat(publish), count)
        case.let_run()
        expect_all_back(case, consumers, count)
