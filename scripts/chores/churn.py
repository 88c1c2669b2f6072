"""Everything that can be made is made, used and removed, in good order or not."""

import struct
from socket import SO_LINGER, SOL_SOCKET

from rig import wire
from rig.client import BrokerError
from rig.session import Session
from rig.wire import AUTO_DELETE, DURABLE, EXCLUSIVE, KIB, PERSISTENT

from .job import Job

EXCHANGE_TYPES = ("direct", "fanout", "topic", "headers", "x-consistent-hash")
# With this, closing a socket resets the connection.
NO_LINGER = struct.pack("ii", 1, 0)


def names(job: Job, count: int) -> list[str]:
    return [f"{job.name}.{number}" for number in range(job.sized(count))]


def closed_connections(job: Job) -> None:
    for queue in names(job, 50):
        with job.connect() as session:
            session.declare(queue, EXCLUSIVE)
            session.bind(queue, "amq.topic", f"{queue}.*")
            session.send(bodies := job.ledger.issue(3), queue)
            job.collect(session, queue, bodies)


def cut_connections(job: Job) -> None:
    """Each leaves unacked deliveries, an open transaction and half a message."""
    with job.connect() as owner:
        owner.declare(job.name)
        owner.send(bodies := job.ledger.issue(50), job.name)
        for number, queue in enumerate(names(job, 50)):
            session = job.connect()
            session.declare(queue, EXCLUSIVE)
            session.consume(job.name)
            session.call(wire.method(90, 10), 90, 11)
            session.socket.sendall(wire.ack(session.next_delivery().tag))
            publish = wire.publish(job.name, PERSISTENT, body=bytes(64 * KIB))
            session.socket.sendall(publish + publish[: 32 * KIB])
            if number % 2:
                session.socket.setsockopt(SOL_SOCKET, SO_LINGER, NO_LINGER)
            session.close()
        job.collect_unordered(owner, job.name, bodies)
        owner.delete(job.name)


def channels(job: Job) -> None:
    """Some are closed with unacked deliveries, and some by an error."""
    with job.connect() as owner, job.connect() as session:
        owner.declare(job.name)
        owner.send(bodies := job.ledger.issue(5), job.name)
        for missing in names(job, 100):
            session.consume(job.name)
            session.next_delivery()
            session.renew_channel()
            session.deliveries.clear()
            session.call(wire.declare(missing, wire.PASSIVE), 20, 40)
            session.call(wire.method(20, 41) + wire.open_channel(1), 20, 11)
        job.collect(owner, job.name, bodies)
        owner.delete(job.name)


def consumers(job: Job) -> None:
    with job.connect() as session:
        for queue in names(job, 100):
            session.declare(queue, AUTO_DELETE)
            session.send(bodies := job.ledger.issue(2), queue, wire.TRANSIENT)
            job.collect(session, queue, bodies)


def definitions(job: Job) -> None:
    """Queues go with messages in them, before or after their exchange."""
    with job.connect() as session:
        for number, name in enumerate(names(job, 20)):
            session.declare_exchange(name, EXCHANGE_TYPES[number % len(EXCHANGE_TYPES)])
            session.declare(name, DURABLE, queue_type=("classic", "quorum")[number % 2])
            for weight in range(1, 6):
                session.bind(name, name, str(weight))
            session.send(bodies := job.ledger.issue(20), "1", exchange=name)
            if number % 3:
                session.delete_exchange(name)
            if (deleted := session.delete(name)) != len(bodies):
                raise BrokerError(f"{deleted} of {len(bodies)} were there to delete")
            session.delete_exchange(name)


def tenants(job: Job) -> None:
    """A vhost or its user is deleted under a connection that is using it."""
    ask, everything = job.broker.request, {"configure": ".", "write": ".", "read": "."}
    for number, name in enumerate(names(job, 6)):
        ask("PUT", f"/api/vhosts/{name}", {})
        ask("PUT", f"/api/users/{name}", {"password": name, "tags": ""})
        ask("PUT", f"/api/permissions/{name}/{name}", everything)
        policy = {"pattern": f"^{name}$", "definition": {"max-length": 1000}}
        for vhost in name, "%2F":
            ask("PUT", f"/api/policies/{vhost}/{name}", policy)

        session = Session(f"{job.broker.uri}/{name}".replace("//", f"//{name}:{name}@"))
        session.declare(name)
        session.declare_exchange(name, "fanout", delays=True)
        session.bind(name, name, "")
        session.send(bodies := job.ledger.issue(50), name)
        job.collect(session, name, bodies)
        session.send(job.ledger.issue(50), name)
        session.send(job.ledger.issue(50), "", wire.with_delay(3_600_000), name)

        ask("DELETE", f"/api/policies/%2F/{name}")
        for kind in ("vhosts", "users") if number % 2 else ("users", "vhosts"):
            ask("DELETE", f"/api/{kind}/{name}")
        session.expect(10, 50)
        session.close()


CHORES = (
    closed_connections,
    cut_connections,
    channels,
    consumers,
    definitions,
    tenants,
)
