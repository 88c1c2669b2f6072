"""AMQP frames as bytes, so that a benchmark can make them before it starts timing."""

import struct

KIB, MIB = 1 << 10, 1 << 20
PROTOCOL_HEADER = b"AMQP\0\0\x09\x01"
FRAME_BYTES_MAX = 128 * KIB

# Deliveries are counted by this mark, because Python is too slow to parse them.
END_OF_BODY = b"<end of body>"
BODY = END_OF_BODY.rjust(256, b".")

# Property flags and values, as they are on the wire.
TRANSIENT = b"\x10\x00\x01"
PERSISTENT = b"\x10\x00\x02"


# Flags of queue.declare.
PASSIVE, DURABLE, EXCLUSIVE, AUTO_DELETE = 1, 2, 4, 8

# Flags of basic.consume.
NO_ACK, NO_WAIT = 2, 8


def short(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def long(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def frame(kind: int, payload: bytes, channel: int = 1) -> bytes:
    return struct.pack(">BH", kind, channel) + long(payload) + b"\xce"


def method(
    class_id: int, method_id: int, fields: bytes = b"", channel: int = 1
) -> bytes:
    channel = 0 if class_id == 10 else channel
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


def with_reply_to(queue: str) -> bytes:
    return b"\x02\x00" + short(queue)


def publish(
    queue: str, properties: bytes, exchange: str = "", body: bytes = BODY
) -> bytes:
    return begin_publish(queue, exchange) + header(len(body), properties) + parts(body)


def begin_publish(
    key: str, exchange: str = "", channel: int = 1, *, mandatory: bool = False
) -> bytes:
    fields = b"\0\0" + short(exchange) + short(key) + bytes([mandatory])
    return method(60, 40, fields, channel)


def header(size: int, properties: bytes, channel: int = 1) -> bytes:
    return frame(2, struct.pack(">HHQ", 60, 0, size) + properties, channel)


def parts(body: bytes, channel: int = 1) -> bytes:
    step = FRAME_BYTES_MAX - 8
    starts = range(0, len(body), step)
    return b"".join(frame(3, body[at : at + step], channel) for at in starts)


def ack(tag: int) -> bytes:
    return method(60, 80, struct.pack(">Q?", tag, False))


def reject(tag: int, *, requeue: bool) -> bytes:
    return method(60, 90, struct.pack(">Q?", tag, requeue))


def qos(prefetch: int) -> bytes:
    return method(60, 10, struct.pack(">IH?", 0, prefetch, False))


def open_channel(channel: int) -> bytes:
    return method(20, 10, b"\0", channel)


def close_channel(channel: int) -> bytes:
    return method(20, 40, struct.pack(">HBHH", 200, 0, 0, 0), channel)


def start_ok(user: str, password: str) -> bytes:
    secret = long(f"\0{user}\0{password}".encode())
    return method(10, 11, long(b"") + short("PLAIN") + secret + short("en_US"))


def tune_and_open(vhost: str, heartbeat_s: int = 0) -> bytes:
    tune = method(10, 31, struct.pack(">HIH", 2047, FRAME_BYTES_MAX, heartbeat_s))
    return tune + method(10, 40, short(vhost) + b"\0\0")
