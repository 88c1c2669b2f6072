"""Workloads that create, use and remove every kind of object, cleanly or abruptly."""

import struct
from socket import SO_LINGER, SOL_SOCKET

from harness import wire
from harness.checking_client import CheckingClient
from harness.client import BrokerError
from harness.wire import AUTO_DELETE, DURABLE, EXCLUSIVE, KIB, PERSISTENT

from .context import Context

EXCHANGE_TYPES = ("direct", "fanout", "topic", "headers", "x-consistent-hash")
# With this, closing a socket resets the connection.
NO_LINGER = struct.pack("ii", 1, 0)


def names(context: Context, count: int) -> list[str]:
    return [f"{context.name}.{number}" for number in range(context.sized(count))]


def closed_connections(context: Context) -> None:
    for queue in names(context, 50):
        with context.connect() as client:
            client.declare(queue, EXCLUSIVE)
            client.bind(queue, "amq.topic", f"{queue}.*")
            client.send(bodies := context.tracker.new_bodies(3), queue)
            context.collect(client, queue, bodies)


def cut_connections(context: Context) -> None:
    """Each connection leaves unacked deliveries, an open transaction and half a message."""
    with context.connect() as owner:
        owner.declare(context.name)
        owner.send(bodies := context.tracker.new_bodies(50), context.name)
        for number, queue in enumerate(names(context, 50)):
            client = context.connect()
            client.declare(queue, EXCLUSIVE)
            client.consume(context.name)
            client.call(wire.method(90, 10), 90, 11)
            client.socket.sendall(wire.ack(client.next_delivery().tag))
            publish = wire.publish(context.name, PERSISTENT, body=bytes(64 * KIB))
            client.socket.sendall(publish + publish[: 32 * KIB])
            if number % 2:
                client.socket.setsockopt(SOL_SOCKET, SO_LINGER, NO_LINGER)
            client.close()
        context.collect_unordered(owner, context.name, bodies)
        owner.delete(context.name)


def channels(context: Context) -> None:
    """Some channels are closed with unacked deliveries, and some by an error."""
    with context.connect() as owner, context.connect() as client:
        owner.declare(context.name)
        owner.send(bodies := context.tracker.new_bodies(5), context.name)
        for missing in names(context, 100):
            client.consume(context.name)
            client.next_delivery()
            client.renew_channel()
            client.deliveries.clear()
            client.call(wire.declare(missing, wire.PASSIVE), 20, 40)
            client.call(wire.method(20, 41) + wire.open_channel(1), 20, 11)
        context.collect(owner, context.name, bodies)
        owner.delete(context.name)


def consumers(context: Context) -> None:
    with context.connect() as client:
        for queue in names(context, 100):
            client.declare(queue, AUTO_DELETE)
            client.send(bodies := context.tracker.new_bodies(2), queue, wire.TRANSIENT)
            context.collect(client, queue, bodies)


def definitions(context: Context) -> None:
    """Queues are deleted with messages in them, before or after their exchange."""
    with context.connect() as client:
        for number, name in enumerate(names(context, 20)):
            client.declare_exchange(name, EXCHANGE_TYPES[number % len(EXCHANGE_TYPES)])
            client.declare(name, DURABLE, queue_type=("classic", "quorum")[number % 2])
            for weight in range(1, 6):
                client.bind(name, name, str(weight))
            client.send(bodies := context.tracker.new_bodies(20), "1", exchange=name)
            if number % 3:
                client.delete_exchange(name)
            if (deleted := client.delete(name)) != len(bodies):
                raise BrokerError(f"{deleted} of {len(bodies)} were there to delete")
            client.delete_exchange(name)


def tenants(context: Context) -> None:
    """A vhost or its user is deleted under a connection that is using it."""
    ask, everything = (
        context.broker.request,
        {"configure": ".", "write": ".", "read": "."},
    )
    for number, name in enumerate(names(context, 6)):
        ask("PUT", f"/api/vhosts/{name}", {})
        ask("PUT", f"/api/users/{name}", {"password": name, "tags": ""})
        ask("PUT", f"/api/permissions/{name}/{name}", everything)
        policy = {"pattern": f"^{name}$", "definition": {"max-length": 1000}}
        for vhost in name, "%2F":
            ask("PUT", f"/api/policies/{vhost}/{name}", policy)

        client = CheckingClient(
            f"{context.broker.uri}/{name}".replace("//", f"//{name}:{name}@")
        )
        client.declare(name)
        client.declare_exchange(name, "fanout", delays=True)
        client.bind(name, name, "")
        client.send(bodies := context.tracker.new_bodies(50), name)
        context.collect(client, name, bodies)
        client.send(context.tracker.new_bodies(50), name)
        client.send(
            context.tracker.new_bodies(50), "", wire.with_delay(3_600_000), name
        )

        ask("DELETE", f"/api/policies/%2F/{name}")
        for kind in ("vhosts", "users") if number % 2 else ("users", "vhosts"):
            ask("DELETE", f"/api/{kind}/{name}")
        client.expect(10, 50)
        client.close()


WORKLOADS = (
    closed_connections,
    cut_connections,
    channels,
    consumers,
    definitions,
    tenants,
)
