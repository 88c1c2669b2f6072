"""A wall clock that jumps. libfaketime moves it for the broker's process alone."""

import signal
import time
from datetime import datetime
from pathlib import Path

from rig import wire
from rig.client import BrokerError
from rig.session import Session
from rig.waiting import wait_until

from .scene import Scene, discard_input

HOUR_MS = 3_600_000
MOMENT_MS = 500


class WallClock:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.file = scene, scene.scratch / "offset"
        self.set(0)

    def command(self) -> list[str]:
        library = next(Path("/usr/lib").rglob("faketime/libfaketimeMT.so.1"), None)
        if not library:
            raise BrokerError(
                "libfaketime is missing; install the package of that name"
            )
        return [
            "env",
            f"LD_PRELOAD={library}",
            f"FAKETIME_TIMESTAMP_FILE={self.file}",
            "FAKETIME_NO_CACHE=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
        ]

    def set(self, hours: int) -> None:
        draft = self.file.with_suffix(".draft")
        draft.write_text(f"{hours:+}h\n")
        draft.replace(self.file)

    def jump(self, hours: int) -> None:
        """Returns when the broker's log shows that it has seen the new time."""
        self.set(hours)

        def is_seen() -> bool:
            self.scene.connect().cut()
            lines = self.scene.broker.log.read_text().split("\n")
            stamp = datetime.fromisoformat(lines[-2].split()[0])
            return round((stamp.timestamp() - time.time()) / 3600) == hours

        wait_until(f"the broker's clock is {hours:+} h off", is_seen)

    def restart_at(self, hours: int) -> None:
        self.scene.broker.stop(signal.SIGTERM)
        self.set(hours)
        self.scene.broker.start()
        self.scene.broker.connect().close()
        self.jump(hours)


def declare_queues(session: Session) -> None:
    """What expires and what is delayed ends up in `due`."""
    session.declare("due")
    to_due = {"dead_letter_exchange": "", "dead_letter_routing_key": "due"}
    for queue, millis in ("hour", HOUR_MS), ("moment", MOMENT_MS):
        session.declare(queue, wire.DURABLE, message_ttl=millis, **to_due)
    session.declare_exchange("later", "fanout", delays=True)
    session.bind("due", "later", "")


def schedule(scene: Scene, session: Session, queue: str, millis: int) -> list[bytes]:
    session.send(expiring := scene.ledger.issue(20), queue)
    session.send(
        delayed := scene.ledger.issue(20), "", wire.with_delay(millis), "later"
    )
    return expiring + delayed


def expect_due(scene: Scene, session: Session, bodies: list[bytes]) -> None:
    """These must come, and no others."""
    scene.ledger.settle(bodies, sorted(session.take("due", len(bodies))))


def jump_among_timers(scene: Scene, clock: WallClock, hours: int) -> None:
    """Short timers still fire, and long ones do not."""
    patient, silent = scene.connect(heartbeat_s=600), scene.connect(heartbeat_s=2)
    bodies = schedule(scene, patient, "moment", MOMENT_MS)
    clock.jump(hours)
    bodies += schedule(scene, patient, "moment", MOMENT_MS)
    expect_due(scene, patient, bodies)
    if silent.read_frame():
        raise BrokerError("an idle connection got no heartbeat")
    discard_input(silent.socket)
    patient.expect_depth(["due"], 0)


def jumps(scene: Scene) -> None:
    """a wall clock that jumps by hours, while the broker runs and while it does not"""
    clock = WallClock(scene)
    scene.start(through=clock.command())
    with scene.watched():
        declare_queues(session := scene.connect())
        in_an_hour = schedule(scene, session, "hour", HOUR_MS)
        for hours in 5, -5:
            jump_among_timers(scene, clock, hours)

    # The last jump was to -5 h, so this is three hours before the stop.
    clock.restart_at(-8)
    with scene.watched():
        session = scene.connect()
        expect_due(scene, session, schedule(scene, session, "moment", MOMENT_MS))

    # Only the wall clock can tell how long a broker was stopped.
    clock.restart_at(-2)
    with scene.watched():
        expect_due(scene, scene.connect(), in_an_hour)
