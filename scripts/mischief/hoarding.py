"""Clients that would have the broker hold far more for them than its memory limit."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import repeat

from rig import wire
from rig.client import Client
from rig.session import Session
from rig.waiting import wait_until
from rig.wire import FRAME_BYTES_MAX, KIB, MIB, NO_WAIT, TRANSIENT

from .scene import Scene, discard_input


def expect_all_back(scene: Scene, consumers: list[Session], count: int) -> None:
    for consumer in consumers:
        consumer.cut()
    session = scene.connect()
    wait_until(f"{count:,} messages are back", lambda: session.depth("work") == count)
    scene.report.show("messages back in their queue", count, "")


def deaf_consumers(scene: Scene) -> None:
    """hundreds of consumers that never read"""
    scene.start()
    with scene.watched():
        publisher = scene.connect()
        publisher.declare("work")
        consumers = [scene.connect() for _ in range(scene.sized(300))]
        for consumer in consumers:
            consumer.call(wire.consume("work", 0), 60, 21)
        # Enough to fill the kernel's buffers for each, and to leave some over.
        count = 20 * len(consumers)
        publisher.send(repeat(bytes(256 * KIB), count), "work", TRANSIENT)
        scene.endure()
        expect_all_back(scene, consumers, count)


def deaf_callers(scene: Scene) -> None:
    """clients that never read their replies or returns"""
    scene.start()
    with scene.watched():
        scene.connect().declare(long_name := "q" * 255)
        declares = wire.declare(long_name, wire.PASSIVE) * 1_000
        unroutable = wire.begin_publish("nowhere", mandatory=True)
        unroutable += wire.header(256 * KIB, TRANSIENT) + wire.parts(bytes(256 * KIB))
        floods = [declares] * scene.sized(10) + [unroutable] * scene.sized(40)
        scene.endure([scene.push(scene.connect(), repeat(it, 100)) for it in floods])


def half_messages(scene: Scene) -> None:
    """connections with thousands of channels, and half a large message on each"""

    def halves() -> Iterator[bytes]:
        for channel in range(2, 2_002):
            yield (
                wire.open_channel(channel)
                + wire.begin_publish("nowhere", channel=channel)
                + wire.header(256 * KIB, TRANSIENT, channel)
                + wire.parts(bytes(128 * KIB), channel)
            )

    scene.start()
    with scene.watched():
        clients = [scene.connect() for _ in range(scene.sized(6))]
        scene.endure([scene.push(client, halves()) for client in clients])


def half_frames(scene: Scene) -> None:
    """thousands of connections that each stop just before the end of one frame"""
    body = bytes(FRAME_BYTES_MAX - 8)
    unfinished = wire.publish("nowhere", TRANSIENT, body=body)[:-5]
    scene.start()
    with scene.watched():
        for client in [scene.connect() for _ in range(scene.sized(3_000))]:
            with suppress(ConnectionError):
                client.socket.sendall(unfinished)
        scene.endure()


def open_transactions(scene: Scene) -> None:
    """transactions of 200 MiB, in large messages or small, that are never committed"""
    large = wire.publish("work", TRANSIENT, body=bytes(MIB))
    small = wire.publish("work", TRANSIENT, body=bytes(KIB)) * KIB
    scene.start()
    with scene.watched():
        (owner := scene.connect()).declare("work")
        senders = []
        for one_mib in [large, small] * scene.sized(3):
            (client := scene.connect()).call(wire.method(90, 10), 90, 11)
            senders.append(scene.push(client, repeat(one_mib, 200)))
        scene.endure(senders)
        owner.expect_depth(["work"], 0)


def no_acks(scene: Scene) -> None:
    """consumers without prefetch that read millions of messages and ack none"""
    scene.start()
    with scene.watched():
        scene.connect().declare("work")
        consumers = [scene.connect() for _ in range(4)]
        for consumer in consumers:
            consumer.socket.sendall(wire.consume("work", NO_WAIT))
            scene.in_background(partial(discard_input, consumer.socket))
        count, publish = (
            scene.sized(3_000_000),
            wire.publish("work", TRANSIENT, body=b"."),
        )
        with closing(Client(scene.broker.uri)) as publisher:
            publisher.fill(repeat(publish), count)
        scene.endure()
        expect_all_back(scene, consumers, count)
