"""What each case works with: a broker, a healthy client, and ways to misbehave."""

import argparse
import math
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

from harness.broker import Broker
from harness.checking_client import CheckingClient
from harness.client import READ_BYTES, TIMEOUT_S, BrokerError
from harness.healthy_client import HealthyClient
from harness.message_tracker import MessageTracker
from harness.report import Report

SHARDS = 2
MEMORY_LIMIT_MIB = 256
# A broker that ignores its limit is killed here, to spare the machine.
KILL_AT_MIB = 4 * MEMORY_LIMIT_MIB


class Case:
    """One run of a case. All that it starts is ended by `cleanup`."""

    broker: Broker

    def __init__(
        self, arguments: argparse.Namespace, report: Report, cleanup: ExitStack
    ) -> None:
        self.arguments, self.report, self.cleanup = arguments, report, cleanup
        self.tracker, self.was_killed = MessageTracker(), False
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
    def watched(self) -> Iterator[HealthyClient]:
        """Runs a healthy client meanwhile, then checks its waits and the peak memory."""
        is_over = Event()
        Thread(target=self.guard_memory, args=[is_over], daemon=True).start()
        try:
            with HealthyClient(self.broker.uri, self.tracker, pause_s=0.2) as healthy:
                healthy.await_batches(1)
                yield healthy
                healthy.await_batches(2)
        except (BrokerError, OSError) as error:
            if self.was_killed:
                raise BrokerError(f"the broker took over {KILL_AT_MIB} MiB") from error
            raise
        finally:
            is_over.set()
        peak_mib, at_most = self.broker.peak_resident_mib(), self.report.at_most
        at_most("peak resident", peak_mib, "MiB", MEMORY_LIMIT_MIB)
        name = f"healthy client, slowest of {healthy.batches}"
        at_most(name, healthy.longest_s, "s", self.arguments.longest_wait)

    def guard_memory(self, is_over: Event) -> None:
        with suppress(BrokerError, OSError):
            while not is_over.wait(0.1):
                if self.broker.resident_mib() > KILL_AT_MIB:
                    self.was_killed = True
                    self.broker.process.kill()

    def connect(self, heartbeat_s: int = 0) -> CheckingClient:
        client = CheckingClient(self.broker.uri, heartbeat_s)
        self.cleanup.callback(client.abort)
        return client

    def open_socket(self, opening: bytes, scheme: str = "amqp") -> socket.socket:
        address = ("127.0.0.1", self.broker.port(scheme))
        peer = self.cleanup.enter_context(socket.create_connection(address, TIMEOUT_S))
        peer.sendall(opening)
        return peer

    def in_background(self, misbehave: Callable[[], object]) -> Thread:
        """Runs a bad client, which the broker may stop reading or disconnect."""

        def run() -> None:
            with suppress(OSError, ValueError):
                misbehave()

        thread = Thread(target=run, daemon=True)
        thread.start()
        return thread

    def push(self, client: CheckingClient, chunks: Iterable[bytes]) -> Thread:
        def send() -> None:
            for chunk in chunks:
                client.socket.sendall(chunk)

        return self.in_background(send)

    def let_run(self, senders: Iterable[Thread] = ()) -> None:
        """Lets the bad clients run, then checks that a new client is served."""
        deadline = time.monotonic() + self.arguments.seconds
        for sender in senders:
            sender.join(max(0, deadline - time.monotonic()))
        time.sleep(self.arguments.seconds / 4)
        self.serve_new_client()

    def serve_new_client(self) -> None:
        with CheckingClient(self.broker.uri) as client:
            client.declare("newcomer")
            client.send(bodies := self.tracker.new_bodies(10), "newcomer")
            self.tracker.check(bodies, client.take("newcomer", len(bodies)))
        self.broker.get("/api/overview")


def discard_input(peer: socket.socket) -> None:
    """Returns when the broker has closed the connection."""
    with suppress(ConnectionResetError):
        while peer.recv(READ_BYTES):
            pass
