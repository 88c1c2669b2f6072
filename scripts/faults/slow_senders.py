"""Clients that send as slowly as they can."""

import time
from contextlib import suppress

from harness import wire
from harness.wire import FRAME_BYTES_MAX, MIB, PERSISTENT, PROTOCOL_HEADER

from .case import Case, discard_input


def trickles(case: Case) -> None:
    """hundreds of clients that send a byte at a time, of a small or a huge message"""
    case.start()
    with case.watched():
        (owner := case.connect()).declare("work")
        bodies = case.tracker.new_bodies(case.sized(200), 64)
        publishes = [wire.publish("work", PERSISTENT, body=it) for it in bodies]
        finishing = [case.connect() for _ in bodies]
        endless = [case.connect() for _ in bodies]
        huge = wire.begin_publish("work") + wire.header(16 * MIB, PERSISTENT)
        for client in endless:
            client.socket.sendall(huge + wire.parts(bytes(MIB))[: FRAME_BYTES_MAX // 2])

        for at in range(len(publishes[0])):
            for client, publish in zip(finishing, publishes, strict=True):
                client.socket.sendall(publish[at : at + 1])
            for client in endless:
                # These hold memory, so the broker may drop them.
                with suppress(ConnectionError):
                    client.socket.sendall(b"\0")
            time.sleep(case.arguments.seconds / 2 / len(publishes[0]))
        case.serve_new_client()
        case.tracker.check(bodies, sorted(owner.take("work", len(bodies))))


def handshakes(case: Case) -> None:
    """thousands of clients that stop at some step of the handshake"""
    login = PROTOCOL_HEADER + wire.start_ok("guest", "guest")
    long_login = PROTOCOL_HEADER + wire.start_ok("guest", "." * (FRAME_BYTES_MAX - 100))
    openings = [
        b"",
        PROTOCOL_HEADER[:3],
        PROTOCOL_HEADER,
        login[:-5],
        login,
        long_login[:-5],
    ]
    case.start()
    with case.watched():
        peers = []
        for opening in openings * case.sized(800):
            peers.append(peer := case.open_socket(b""))
            with suppress(ConnectionError):
                peer.sendall(opening)
        case.serve_new_client()
        for peer in peers:
            discard_input(peer)
        case.report.show("closed by the broker", len(peers), "")
