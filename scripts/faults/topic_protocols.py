"""Clients of MQTT and STOMP that try to make the broker hold too much, or stall it."""

import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import repeat
from threading import Thread

from harness.mqtt_client import sized
from harness.stream_client import text
from harness.wire import KIB, MIB

from .case import Case, discard_input

PORTS = ("--mqtt", "127.0.0.1:0", "--stomp", "127.0.0.1:0")
MQTT_PING = b"\xc0\0"

# How a client connects, and what it then sends.
Opening = tuple[Callable[[Case], socket.socket], bytes]


def mqtt_packet(first_byte: int, body: bytes) -> bytes:
    return bytes([first_byte]) + sized(body)


def mqtt_subscribe(filters: Iterable[str], qos: int) -> bytes:
    entries = b"".join(text(it) + bytes([qos]) for it in filters)
    return mqtt_packet(0x82, b"\0\1" + entries)


def mqtt_publish(topic: str, payload: bytes, *, retain: bool = False) -> bytes:
    return mqtt_packet(0x30 | retain, text(topic) + payload)


def mqtt_client(case: Case, lasting_id: str = "") -> socket.socket:
    """A client of 3.1.1 that is logged in. It has a lasting session if it has an id."""
    head = text("MQTT") + bytes([4, 0 if lasting_id else 2, 0, 0])
    peer = case.open_socket(mqtt_packet(0x10, head + text(lasting_id)), "mqtt")
    expect(peer, b"\x20\x02\0\0")
    return peer


def silent_mqtt_client(case: Case) -> socket.socket:
    return case.open_socket(b"", "mqtt")


def stomp_frame(command: str, *headers: str, body: bytes = b"") -> bytes:
    return "\n".join([command, *headers, "\n"]).encode() + body + b"\0"


def stomp_client(case: Case) -> socket.socket:
    peer = case.open_socket(stomp_frame("CONNECT", "accept-version:1.2"), "stomp")
    expect(peer, b"CONNECTED")
    return peer


def expect(peer: socket.socket, mark: bytes) -> None:
    received = b""
    while mark not in received:
        if not (more := peer.recv(KIB)):
            raise ConnectionError(f"the broker sent {received!r} and hung up")
        received += more


def push(case: Case, peer: socket.socket, chunks: Iterable[bytes]) -> Thread:
    def send() -> None:
        for chunk in chunks:
            peer.sendall(chunk)

    return case.in_background(send)


def stalled_subscribers(case: Case) -> None:
    """hundreds of MQTT and STOMP clients that never read messages or answers"""
    subscribe = stomp_frame("SUBSCRIBE", "id:s", "destination:/topic/t", "receipt:r")
    case.start(*PORTS)
    with case.watched():
        for number in range(case.sized(200)):
            # One in twenty has a lasting session, and half of all have QoS 1.
            peer = mqtt_client(case, "" if number % 20 else f"device{number}")
            peer.sendall(mqtt_subscribe(["t"], number % 2))
            expect(peer, b"\x90")
        for peer in [stomp_client(case) for _ in range(case.sized(100))]:
            peer.sendall(subscribe)
            expect(peer, b"RECEIPT")
        # Enough to fill the kernel's buffers for each, and to leave some over.
        messages = repeat(mqtt_publish("t", bytes(64 * KIB)), 100)
        unread = stomp_frame("SEND", "destination:/topic/none", f"receipt:{'r' * KIB}")
        senders = [push(case, mqtt_client(case), messages)]
        for _ in range(case.sized(10)):
            senders.append(push(case, mqtt_client(case), repeat(MQTT_PING * MIB, 50)))
            senders.append(push(case, stomp_client(case), repeat(unread * KIB, 100)))
        case.let_run(senders)


def half_packets(case: Case) -> None:
    """MQTT and STOMP clients that announce huge packets, or stop just before their end"""
    send = ("SEND", "destination:/topic/none")
    unfinished: list[Opening] = [
        (mqtt_client, mqtt_publish("none", bytes(15 * MIB))[:-1]),
        (stomp_client, stomp_frame(*send, body=b"." * (3 * MIB))[:-1]),
    ]
    too_large: list[Opening] = [
        (mqtt_client, b"\x30\xff\xff\xff\x7f"),
        (stomp_client, stomp_frame(*send, f"content-length:{2**40}")),
        (silent_mqtt_client, b"\x10\xff\xff\x7f"),
    ]
    case.start(*PORTS)
    with case.watched():
        for connect, opening in too_large * case.sized(100):
            (peer := connect(case)).sendall(opening)
            discard_input(peer)
        clients = [(connect(case), it) for connect, it in unfinished * case.sized(100)]
        case.let_run([push(case, peer, [it]) for peer, it in clients])


def subscription_floods(case: Case) -> None:
    """MQTT and STOMP clients that subscribe without end"""

    def by_mqtt(client: int) -> Iterable[bytes]:
        for batch in range(case.sized(100)):
            filters = (f"{client}/{batch}/+/{number}/#" for number in range(1_000))
            yield mqtt_subscribe(filters, 1)

    def by_stomp(client: int) -> Iterable[bytes]:
        for number in range(case.sized(100_000)):
            destination = f"destination:/topic/{client}.*.{number}"
            yield stomp_frame("SUBSCRIBE", f"id:{number}", destination)

    case.start(*PORTS)
    with case.watched():
        senders = []
        for client in range(2):
            lasting = mqtt_client(case, f"device{client}")
            floods = [(lasting, by_mqtt), (mqtt_client(case), by_mqtt)]
            for peer, flood in [*floods, (stomp_client(case), by_stomp)]:
                case.in_background(partial(discard_input, peer))
                senders.append(push(case, peer, flood(client)))
        case.let_run(senders)


def retained_floods(case: Case) -> None:
    """MQTT clients that retain 1 GiB, and others that ask for all of it and never read"""
    count, payload = case.sized(16_000), bytes(64 * KIB)
    case.start(*PORTS)
    with case.watched():
        messages = (
            mqtt_publish(f"t/{it}", payload, retain=True) for it in range(count)
        )
        push(case, mqtt_client(case), messages).join(case.arguments.seconds)
        for number in range(case.sized(200)):
            # These hold memory, so the broker may drop them.
            with suppress(ConnectionError):
                mqtt_client(case).sendall(mqtt_subscribe(["#"], number % 2) * 100)
        case.let_run()
