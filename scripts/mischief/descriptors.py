"""A broker that has no descriptor left for one more client."""

from rig import wire
from rig.wire import GREETING, KIB

from .scene import SHARDS, Scene

DESCRIPTORS = 256


def exhaustion(scene: Scene) -> None:
    """more clients than descriptors, while the log begins and reads segments"""
    scene.start(
        "--segment-size=256KiB", through=["prlimit", f"--nofile={DESCRIPTORS}", "--"]
    )
    with scene.watched() as bystander:
        (session := scene.connect()).declare("backlog")
        handshake = GREETING + wire.start_ok("guest", "guest") + wire.tune_and_open("/")
        crowd = [scene.dial(handshake) for _ in range(DESCRIPTORS)]
        crowd += [scene.dial(b"", "http") for _ in range(DESCRIPTORS // 4)]
        bystander.await_laps(2)
        scene.report.show("descriptors in use", scene.broker.descriptors(), "")

        # More than stays in memory, so that it is read from many sealed segments.
        bodies = scene.ledger.issue(scene.sized(1_000), 64 * KIB)
        session.send(bodies, "backlog")
        segments = len(list(scene.broker.data.rglob("*.segment")))
        scene.report.at_least("segments written meanwhile", segments, "", 2 * SHARDS)
        scene.ledger.settle(bodies, session.take("backlog", len(bodies)))

        for peer in crowd:
            peer.close()
        scene.serve_newcomer()
