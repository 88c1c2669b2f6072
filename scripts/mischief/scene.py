"""One case's broker, its bystander, and the clients that misbehave beside them."""

import argparse
import math
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

from rig.broker import Broker
from rig.bystander import Bystander
from rig.client import PATIENCE_S, READ_BYTES, BrokerError
from rig.ledger import Ledger
from rig.report import Report
from rig.session import Session

SHARDS = 2
MEMORY_LIMIT_MIB = 256
# A broker that ignores its limit is killed here, to spare the machine.
RUNAWAY_MIB = 4 * MEMORY_LIMIT_MIB


class Scene:
    broker: Broker

    def __init__(
        self, arguments: argparse.Namespace, report: Report, cleanup: ExitStack
    ) -> None:
        self.arguments, self.report, self.cleanup = arguments, report, cleanup
        self.ledger, self.has_run_away = Ledger(), False
        self.scratch = Path(
            cleanup.enter_context(TemporaryDirectory(dir=arguments.scratch))
        )

    def sized(self, count: int) -> int:
        return math.ceil(count * float(self.arguments.size))

    def start(self, *flags: str, through: Iterable[str] = ()) -> None:
        """`through` is a command that executes the broker in its own process."""
        limits = ["--shards", str(SHARDS), "--memory-limit", f"{MEMORY_LIMIT_MIB}MiB"]
        command = [*through, self.arguments.binary, *limits, *flags]
        self.broker = self.cleanup.enter_context(Broker(command, self.scratch))
        self.broker.connect().close()

    @contextmanager
    def watched(self) -> Iterator[Bystander]:
        """Judges how the bystander and the memory fared meanwhile."""
        is_over = Event()
        Thread(target=self.guard_memory, args=[is_over], daemon=True).start()
        try:
            with Bystander(self.broker.uri, self.ledger, pause_s=0.2) as bystander:
                bystander.await_laps(1)
                yield bystander
                bystander.await_laps(2)
        except (BrokerError, OSError) as error:
            if self.has_run_away:
                raise BrokerError(f"the broker took over {RUNAWAY_MIB} MiB") from error
            raise
        finally:
            is_over.set()
        peak_mib, at_most = self.broker.peak_resident_mib(), self.report.at_most
        at_most("peak resident", peak_mib, "MiB", MEMORY_LIMIT_MIB)
        name = f"bystander, longest of {bystander.laps} laps"
        at_most(name, bystander.longest_s, "s", self.arguments.longest_lap)

    def guard_memory(self, is_over: Event) -> None:
        with suppress(BrokerError, OSError):
            while not is_over.wait(0.1):
                if self.broker.resident_mib() > RUNAWAY_MIB:
                    self.has_run_away = True
                    self.broker.process.kill()

    def connect(self, heartbeat_s: int = 0) -> Session:
        session = Session(self.broker.uri, heartbeat_s)
        self.cleanup.callback(session.cut)
        return session

    def dial(self, opening: bytes, scheme: str = "amqp") -> socket.socket:
        address = ("127.0.0.1", self.broker.port(scheme))
        peer = self.cleanup.enter_context(socket.create_connection(address, PATIENCE_S))
        peer.sendall(opening)
        return peer

    def in_background(self, misbehave: Callable[[], object]) -> Thread:
        """The broker is free to stop reading such a client, or to drop it."""

        def run() -> None:
            with suppress(OSError, ValueError):
                misbehave()

        thread = Thread(target=run, daemon=True)
        thread.start()
        return thread

    def push(self, session: Session, chunks: Iterable[bytes]) -> Thread:
        def send() -> None:
            for chunk in chunks:
                session.socket.sendall(chunk)

        return self.in_background(send)

    def endure(self, senders: Iterable[Thread] = ()) -> None:
        """Lets the clients do their worst, and then has a newcomer served."""
        deadline = time.monotonic() + self.arguments.seconds
        for sender in senders:
            sender.join(max(0, deadline - time.monotonic()))
        time.sleep(self.arguments.seconds / 4)
        self.serve_newcomer()

    def serve_newcomer(self) -> None:
        with Session(self.broker.uri) as session:
            session.declare("newcomer")
            session.send(bodies := self.ledger.issue(10), "newcomer")
            self.ledger.settle(bodies, session.take("newcomer", len(bodies)))
        self.broker.get("/api/overview")


def discard_input(peer: socket.socket) -> None:
    """Returns when the broker has closed the connection."""
    with suppress(ConnectionResetError):
        while peer.recv(READ_BYTES):
            pass
