"""AMQP frames as bytes, so that a benchmark can make them before it starts timing."""

import struct

# Deliveries are counted by this mark, because Python is too slow to parse them.
END_OF_BODY = b"<end of body>"
BODY = END_OF_BODY.rjust(256, b".")

# Property flags and values, as they are on the wire.
TRANSIENT = b"\x10\x00\x01"
PERSISTENT = b"\x10\x00\x02"


# Flags of queue.declare.
PASSIVE, DURABLE, EXCLUSIVE = 1, 2, 4

# Flags of basic.consume.
NO_ACK, NO_WAIT = 2, 8


def short(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def long(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def frame(kind: int, payload: bytes, channel: int = 1) -> bytes:
    return struct.pack(">BH", kind, channel) + long(payload) + b"\xce"


def method(class_id: int, method_id: int, fields: bytes = b"") -> bytes:
    channel = 0 if class_id == 10 else 1
    return frame(1, struct.pack(">HH", class_id, method_id) + fields, channel)


def declare(queue: str, flags: int, arguments: bytes = b"") -> bytes:
    return method(50, 10, b"\0\0" + short(queue) + bytes([flags]) + long(arguments))


def declare_exchange(name: str, kind: str, flags: int, arguments: bytes = b"") -> bytes:
    fields = short(name) + short(kind) + bytes([flags]) + long(arguments)
    return method(40, 10, b"\0\0" + fields)


def bind(queue: str, exchange: str, key: str) -> bytes:
    fields = short(queue) + short(exchange) + short(key) + b"\0" + long(b"")
    return method(50, 20, b"\0\0" + fields)


def consume(queue: str, flags: int) -> bytes:
    """The consumer's tag is the queue's name."""
    return method(60, 20, b"\0\0" + short(queue) * 2 + bytes([flags]) + long(b""))


def get(queue: str, *, no_ack: bool) -> bytes:
    return method(60, 70, b"\0\0" + short(queue) + bytes([no_ack]))


def purge(queue: str) -> bytes:
    return method(50, 30, b"\0\0" + short(queue) + b"\0")


def delete(queue: str) -> bytes:
    return method(50, 40, b"\0\0" + short(queue) + b"\0")


def table(fields: dict[str, int | str]) -> bytes:
    def encode(value: int | str) -> bytes:
        if isinstance(value, str):
            return b"S" + long(value.encode())
        return b"l" + struct.pack(">q", value)

    return b"".join(short(name) + encode(value) for name, value in fields.items())


def with_priority(priority: int) -> bytes:
    return b"\x18\x00\x02" + bytes([priority])


def with_expiration(millis: int) -> bytes:
    return b"\x11\x00\x02" + short(str(millis))


def with_delay(millis: int) -> bytes:
    return b"\x30\x00" + long(table({"x-delay": millis})) + b"\x02"


def publish(queue: str, properties: bytes, exchange: str = "") -> bytes:
    start = method(60, 40, b"\0\0" + short(exchange) + short(queue) + b"\0")
    header = frame(2, struct.pack(">HHQ", 60, 0, len(BODY)) + properties)
    return start + header + frame(3, BODY)
