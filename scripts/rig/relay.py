"""The way from one node to another, which can be cut."""

import socket
from contextlib import suppress
from threading import Event, Thread


class Relay:
    """While it is cut nothing passes and nobody is told, as with a pulled cable."""

    def __init__(self, target: int) -> None:
        self.target, self.is_open = target, Event()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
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
                Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 18)) and self.is_open.wait():
                sink.sendall(data)
        self.is_open.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()
