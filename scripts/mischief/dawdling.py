"""Clients that take as long as they can over what they send."""

import time
from contextlib import suppress

from rig import wire
from rig.wire import FRAME_BYTES_MAX, GREETING, MIB, PERSISTENT

from .scene import Scene, discard_input


def trickles(scene: Scene) -> None:
    """hundreds of clients that send a byte at a time, of a small or a huge message"""
    scene.start()
    with scene.watched():
        (owner := scene.connect()).declare("work")
        bodies = scene.ledger.issue(scene.sized(200), 64)
        publishes = [wire.publish("work", PERSISTENT, body=it) for it in bodies]
        finishing = [scene.connect() for _ in bodies]
        endless = [scene.connect() for _ in bodies]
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
            time.sleep(scene.arguments.seconds / 2 / len(publishes[0]))
        scene.serve_newcomer()
        scene.ledger.settle(bodies, sorted(owner.take("work", len(bodies))))


def handshakes(scene: Scene) -> None:
    """thousands of clients that stop at some step of the handshake"""
    login = GREETING + wire.start_ok("guest", "guest")
    long_login = GREETING + wire.start_ok("guest", "." * (FRAME_BYTES_MAX - 100))
    openings = [b"", GREETING[:3], GREETING, login[:-5], login, long_login[:-5]]
    scene.start()
    with scene.watched():
        peers = []
        for opening in openings * scene.sized(800):
            peers.append(peer := scene.dial(b""))
            with suppress(ConnectionError):
                peer.sendall(opening)
        scene.serve_newcomer()
        for peer in peers:
            discard_input(peer)
        scene.report.show("closed by the broker", len(peers), "")
