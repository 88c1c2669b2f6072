"""Messages of every kind, through queues that last as long as the soak."""

import json
import time
from itertools import cycle

from rig import wire
from rig.client import BrokerError
from rig.session import Session
from rig.waiting import wait_until
from rig.wire import KIB, MIB, NO_ACK, PERSISTENT, TRANSIENT

from .job import Job

WAIT_MS = 200
REPLY_QUEUE = "amq.rabbitmq.reply-to"
PLAIN_QUEUES = ("classic", "committed", "dead", "due", "calls", "large", "backlog")
SUBSCRIBERS = [f"subscriber.{number}" for number in range(6)]


def declare_queues(session: Session) -> None:
    for queue in PLAIN_QUEUES:
        session.declare(queue)
    to_dead = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
    session.declare("expiring", wire.DURABLE, message_ttl=WAIT_MS, **to_dead)
    session.declare("short", wire.DURABLE, max_length=10, **to_dead)
    session.declare("quorum", queue_type="quorum")
    session.declare("ranked", max_priority=4)
    session.declare("retried", delayed_retry_type="all", delayed_retry_min=WAIT_MS)
    session.declare_exchange("later", "direct", delays=True)
    session.bind("due", "later", "due")
    for queue in SUBSCRIBERS:
        session.declare(queue)
        session.bind(queue, "amq.topic", "news.#")


def send_mixed(session: Session, bodies: list[bytes], queue: str) -> None:
    kinds = zip(bodies, cycle((PERSISTENT, TRANSIENT, TRANSIENT)))
    session.publish(wire.publish(queue, kind, body=body) for body, kind in kinds)


def classic(job: Job) -> None:
    with job.connect() as publisher, job.connect() as consumer:
        consumer.consume("classic")
        for _ in range(10):
            send_mixed(publisher, bodies := job.bodies(300), "classic")
            job.ledger.settle(bodies, [consumer.next_body() for _ in bodies])


def requeue_each_once(job: Job, queue: str) -> None:
    with job.connect() as session:
        session.send(bodies := job.bodies(500), queue)
        session.consume(queue)
        seen, acked = set(), list[bytes]()
        while len(acked) < len(bodies):
            tag, _, body = session.next_delivery()
            if body in seen:
                session.socket.sendall(wire.ack(tag))
                acked.append(body)
            else:
                session.socket.sendall(wire.reject(tag, requeue=True))
                seen.add(body)
        job.ledger.settle(bodies, sorted(acked))


def quorum(job: Job) -> None:
    requeue_each_once(job, "quorum")


def retries(job: Job) -> None:
    requeue_each_once(job, "retried")


def transactions(job: Job) -> None:
    committed = []
    with job.connect() as session:
        session.call(wire.method(90, 10), 90, 11)
        for _ in range(10):
            kept, undone = job.bodies(50), job.bodies(50)
            for bodies, ending in (kept, 20), (undone, 30):
                batch = (wire.publish("committed", PERSISTENT, "", it) for it in bodies)
                session.call(b"".join(batch) + wire.method(90, ending), 90, ending + 1)
            committed += kept
    with job.connect() as session:
        job.collect(session, "committed", committed)


def priorities(job: Job) -> None:
    ranks = [job.bodies(200) for _ in range(5)]
    with job.connect() as session:
        for priority, bodies in enumerate(ranks):
            session.send(bodies, "ranked", wire.with_priority(priority))
        job.collect(session, "ranked", [it for rank in ranks[::-1] for it in rank])


def dead_letters(job: Job) -> None:
    expired, pushed_out, last = job.bodies(500), job.bodies(500), job.ledger.issue(10)
    with job.connect() as session:
        send_mixed(session, expired, "expiring")
        send_mixed(session, pushed_out + last, "short")
        job.collect_unordered(session, "dead", expired + pushed_out)
        job.collect(session, "short", last)


def delays(job: Job) -> None:
    """A single message goes first, because its way can be timed."""
    with job.connect() as session:
        for bodies in job.ledger.issue(1), job.bodies(500):
            start = time.monotonic()
            session.send(bodies, "due", wire.with_delay(WAIT_MS), "later")
            job.collect_unordered(session, "due", bodies)
            # The broker counts in whole milliseconds.
            if (time.monotonic() - start) * 1000 < WAIT_MS - 1:
                raise BrokerError("a delayed message came early")


def calls(job: Job) -> None:
    with job.connect() as caller, job.connect() as server:
        server.consume("calls", NO_ACK)
        caller.consume(REPLY_QUEUE, NO_ACK)
        caller.send(bodies := job.bodies(300), "calls", wire.with_reply_to(REPLY_QUEUE))
        for _ in bodies:
            _, properties, body = server.next_delivery()
            reply_to = properties[3:].decode()
            server.socket.sendall(wire.publish(reply_to, TRANSIENT, body=body))
        job.ledger.settle(bodies, [caller.next_delivery().body for _ in bodies])


def subscriptions(job: Job) -> None:
    bodies = job.bodies(300)
    with job.connect() as session:
        session.publish(
            wire.publish(f"news.{job.name}.{number}", PERSISTENT, "amq.topic", body)
            for number, body in enumerate(bodies)
        )
        for queue in SUBSCRIBERS:
            job.collect(session, queue, bodies)


def large(job: Job) -> None:
    with job.connect() as session:
        send_mixed(session, bodies := job.bodies(3, 4 * MIB), "large")
        job.collect(session, "large", bodies)


def backlog(job: Job) -> None:
    """Its 31 MiB of transient messages are more than a shard may keep in memory."""

    def memory() -> int:
        return int(json.loads(job.broker.get("/api/queues/%2F/backlog"))["memory"])

    bodies = job.ledger.issue(3_000, 16 * KIB)
    with job.connect() as session:
        send_mixed(session, bodies, "backlog")
        wait_until("the backlog is paged out", lambda: memory() < 24 * MIB)
        job.collect(session, "backlog", bodies)


def polling(job: Job) -> None:
    lists = ("overview", "queues", "connections", "channels", "bindings", "definitions")
    for _ in range(job.sized(5)):
        for name in (*lists, "consumers", "queues/%2F/backlog/messages?truncate=8"):
            json.loads(job.broker.get(f"/api/{name}"))
        job.broker.get("/metrics/per-object")
        time.sleep(0.2)


CHORES = (
    classic,
    quorum,
    retries,
    transactions,
    priorities,
    dead_letters,
    delays,
    calls,
    subscriptions,
    large,
    backlog,
    polling,
)
