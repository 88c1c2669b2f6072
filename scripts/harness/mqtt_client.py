"""A blocking client of MQTT 5.0 that acknowledges nothing by itself."""

import socket
import struct

from .client import TIMEOUT_S, BrokerError
from .stream_client import text

CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP = range(1, 8)
SUBSCRIBE, SUBACK = 8, 9
SESSION_EXPIRY, WILL_DELAY = 0x11, 0x18


def sized(content: bytes) -> bytes:
    """The content after its length as a Variable Byte Integer."""
    length, size = bytearray(), len(content)
    while size >= 0x80:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*length, size]) + content


def will(topic: str, payload: str, delay_s: int) -> bytes:
    return sized(struct.pack(">BI", WILL_DELAY, delay_s)) + text(topic) + text(payload)


class MqttClient:
    def __init__(
        self, port: int, client_id: str, expiry_s: int, last_will: bytes = b""
    ) -> None:
        """A will has QoS 1, and is retained."""
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
        self.input = self.socket.makefile("rb")
        head = text("MQTT") + struct.pack(">BBH", 5, 0x2C if last_will else 0, 0)
        expiry = sized(struct.pack(">BI", SESSION_EXPIRY, expiry_s))
        self.send(CONNECT, 0, head + expiry + text(client_id) + last_will)
        self.expect(CONNACK)

    def send(self, kind: int, flags: int, content: bytes) -> None:
        self.socket.sendall(bytes([kind << 4 | flags]) + sized(content))

    def expect(self, kind: int) -> bytes:
        found, size, shift, byte = self.input.read(1)[0] >> 4, 0, 0, 0x80
        while byte & 0x80:
            byte = self.input.read(1)[0]
            size, shift = size | (byte & 0x7F) << shift, shift + 7
        if found != kind:
            raise BrokerError(f"expected a packet of type {kind}, and got {found}")
        return self.input.read(size)

    def subscribe(self, topics: str, options: int, properties: bytes = b"") -> None:
        request = sized(properties) + text(topics) + bytes([options])
        self.send(SUBSCRIBE, 2, b"\0\1" + request)
        self.expect(SUBACK)

    def publish(
        self, topic: str, payload: str, flags: int, properties: bytes = b""
    ) -> None:
        """Publishes at QoS 1 or 2 with the packet identifier 1, up to the first answer."""
        head = text(topic) + b"\0\1" + sized(properties)
        self.send(PUBLISH, flags, head + payload.encode())
        self.expect(PUBREC if flags & 4 else PUBACK)

    def release(self) -> None:
        self.send(PUBREL, 2, b"\0\1")
        self.expect(PUBCOMP)

    def receive(self) -> bytes:
        """Returns the packet identifier of the next PUBLISH."""
        packet = self.expect(PUBLISH)
        start = 2 + int.from_bytes(packet[:2])
        return packet[start : start + 2]

    def hang_up(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)
        self.input.read()
