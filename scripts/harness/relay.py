"""A TCP relay between two nodes, which can be cut or slowed down."""

import socket
import time
from contextlib import suppress
from threading import Event, Lock, Thread

# A thread that wakes late may send a burst that makes up for this much time.
BURST_S = 0.02


class Relay:
    """A relay that is cut passes no bytes and closes nothing, like a pulled cable."""

    def __init__(self, target: int) -> None:
        self.target, self.is_open = target, Event()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        # The bandwidth that all connections share, and when the next bytes may pass.
        self.megabits: int | None = None
        self.free_at, self.lock = 0.0, Lock()
        self.is_open.set()
        Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            near, _ = self.listener.accept()
            try:
                far = socket.create_connection(("127.0.0.1", self.target))
            except OSError:
                near.close()
                continue
            for ends in (near, far), (far, near):
                Thread(target=self.forward, args=ends, daemon=True).start()

    def await_turn(self, size: int) -> None:
        if megabits := self.megabits:
            with self.lock:
                start = max(self.free_at, time.monotonic() - BURST_S)
                self.free_at = end = start + size * 8e-6 / megabits
            time.sleep(max(0, end - time.monotonic()))

    def forward(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and self.is_open.wait():
                self.await_turn(len(data))
                sink.sendall(data)
        self.is_open.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()
