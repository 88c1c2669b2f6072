"""Checks that a broker keeps working when clients use up its file descriptors."""

from harness import wire
from harness.wire import KIB, PROTOCOL_HEADER

from .case import SHARDS, Case

DESCRIPTORS = 256


def exhaustion(case: Case) -> None:
    """more clients than descriptors, while the log begins and reads segments"""
    case.start(
        "--segment-size=256KiB", through=["prlimit", f"--nofile={DESCRIPTORS}", "--"]
    )
    with case.watched() as healthy:
        (client := case.connect()).declare("backlog")
        handshake = (
            PROTOCOL_HEADER + wire.start_ok("guest", "guest") + wire.tune_and_open("/")
        )
        sockets = [case.open_socket(handshake) for _ in range(DESCRIPTORS)]
        sockets += [case.open_socket(b"", "http") for _ in range(DESCRIPTORS // 4)]
        healthy.await_batches(2)
        case.report.show("descriptors in use", case.broker.descriptors(), "")

        # The backlog is too large to stay in memory, so the broker has to read it
        # back from many segment files.
        bodies = case.tracker.new_bodies(case.sized(1_000), 64 * KIB)
        client.send(bodies, "backlog")
        segments = len(list(case.broker.data.rglob("*.segment")))
        case.report.at_least("segments written meanwhile", segments, "", 2 * SHARDS)
        case.tracker.check(bodies, client.take("backlog", len(bodies)))

        for peer in sockets:
            peer.close()
        case.serve_new_client()
