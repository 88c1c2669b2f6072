"""A blocking client of the stream protocol, with one publisher and one subscription."""

import socket
import struct

from .client import TIMEOUT_S, BrokerError

PUBLISH_CONFIRM, DELIVER, TUNE, RESPONSE = 3, 8, 20, 0x8000


def text(value: str) -> bytes:
    return struct.pack(">H", len(value.encode())) + value.encode()


def frame(key: int, content: bytes) -> bytes:
    return struct.pack(">IHH", len(content) + 4, key, 1) + content


class StreamClient:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.buffer = memoryview(bytearray(2 << 20))
        login = b"\0guest\0guest"
        self.call(17, bytes(4))
        self.call(18, b"")
        self.call(19, text("PLAIN") + struct.pack(">I", len(login)) + login)
        self.expect(TUNE)
        self.socket.sendall(frame(TUNE, struct.pack(">II", 1 << 20, 0)))
        self.call(21, text("/"))

    def read(self, size: int) -> memoryview:
        """The result is valid until the next read."""
        received = 0
        while received < size:
            count = self.socket.recv_into(self.buffer[received:size])
            if count == 0:
                raise BrokerError("the broker has closed the connection")
            received += count
        return self.buffer[:size]

    def expect(self, key: int) -> memoryview:
        size, found = struct.unpack(">IHxx", self.read(8))
        if found != key:
            raise BrokerError(f"expected the command {key:#x}, and got {found:#x}")
        return self.read(size - 4)

    def call(self, key: int, fields: bytes) -> None:
        self.socket.sendall(frame(key, bytes(4) + fields))
        (code,) = struct.unpack_from(">4xH", self.expect(RESPONSE | key))
        if code != 1:
            raise BrokerError(f"the request {key} is refused with the code {code}")

    def create(self, stream: str) -> None:
        self.call(13, text(stream) + bytes(4))

    def declare_publisher(self, stream: str) -> None:
        self.call(1, b"\0" + text("") + text(stream))

    @staticmethod
    def publish_frame(message: bytes, count: int) -> bytes:
        entry = struct.pack(">QI", 0, len(message)) + message
        return frame(2, struct.pack(">BI", 0, count) + entry * count)

    def next_confirm_count(self) -> int:
        return int.from_bytes(self.expect(PUBLISH_CONFIRM)[1:5], "big")

    def subscribe(self, stream: str, offset: int, credit: int) -> None:
        self.call(7, b"\0" + text(stream) + struct.pack(">HQH", 4, offset, credit))

    def give_credit(self) -> None:
        self.socket.sendall(frame(9, struct.pack(">BH", 0, 1)))

    def next_chunk(self) -> range:
        """Returns the offsets of the chunk's messages."""
        records, first = struct.unpack_from(">5xI16xQ", self.expect(DELIVER))
        return range(first, first + records)
