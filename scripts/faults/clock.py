"""A wall clock that jumps. libfaketime moves it for the broker's process alone."""

import signal
import time
from datetime import datetime
from pathlib import Path

from harness import wire
from harness.checking_client import CheckingClient
from harness.client import BrokerError
from harness.waiting import wait_until

from .case import Case, discard_input

HOUR_MS = 3_600_000
MOMENT_MS = 500


class WallClock:
    def __init__(self, case: Case) -> None:
        self.case, self.file = case, case.scratch / "offset"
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
            self.case.connect().abort()
            lines = self.case.broker.log.read_text().split("\n")
            stamp = datetime.fromisoformat(lines[-2].split()[0])
            return round((stamp.timestamp() - time.time()) / 3600) == hours

        wait_until(f"the broker's clock is {hours:+} h off", is_seen)

    def restart_at(self, hours: int) -> None:
        self.case.broker.stop(signal.SIGTERM)
        self.set(hours)
        self.case.broker.start()
        self.case.broker.connect().close()
        self.jump(hours)


def declare_queues(client: CheckingClient) -> None:
    """Expired and delayed messages both end up in the queue `due`."""
    client.declare("due")
    to_due = {"dead_letter_exchange": "", "dead_letter_routing_key": "due"}
    for queue, millis in ("hour", HOUR_MS), ("moment", MOMENT_MS):
        client.declare(queue, wire.DURABLE, message_ttl=millis, **to_due)
    client.declare_exchange("later", "fanout", delays=True)
    client.bind("due", "later", "")


def schedule(
    case: Case, client: CheckingClient, queue: str, millis: int
) -> list[bytes]:
    client.send(expiring := case.tracker.new_bodies(20), queue)
    client.send(
        delayed := case.tracker.new_bodies(20), "", wire.with_delay(millis), "later"
    )
    return expiring + delayed


def expect_due(case: Case, client: CheckingClient, bodies: list[bytes]) -> None:
    """Checks that exactly these messages arrive in `due`."""
    case.tracker.check(bodies, sorted(client.take("due", len(bodies))))


def jump_among_timers(case: Case, clock: WallClock, hours: int) -> None:
    """Short timers still fire, and long ones do not."""
    active, silent = case.connect(heartbeat_s=600), case.connect(heartbeat_s=2)
    bodies = schedule(case, active, "moment", MOMENT_MS)
    clock.jump(hours)
    bodies += schedule(case, active, "moment", MOMENT_MS)
    expect_due(case, active, bodies)
    if silent.read_frame():
        raise BrokerError("an idle connection got no heartbeat")
    discard_input(silent.socket)
    active.expect_depth(["due"], 0)


def jumps(case: Case) -> None:
    """a wall clock that jumps by hours, while the broker runs and while it does not"""
    clock = WallClock(case)
    case.start(through=clock.command())
    with case.watched():
        declare_queues(client := case.connect())
        in_an_hour = schedule(case, client, "hour", HOUR_MS)
        for hours in 5, -5:
            jump_among_timers(case, clock, hours)

    # The last jump was to -5 h, so this is three hours before the stop.
    clock.restart_at(-8)
    with case.watched():
        client = case.connect()
        expect_due(case, client, schedule(case, client, "moment", MOMENT_MS))

    # Only the wall clock can tell how long a broker was stopped.
    clock.restart_at(-2)
    with case.watched():
        expect_due(case, case.connect(), in_an_hour)
