"""Workloads that send every kind of message through queues that last the whole soak."""

import json
import time
from itertools import cycle

from harness import wire
from harness.checking_client import CheckingClient
from harness.client import BrokerError
from harness.waiting import wait_until
from harness.wire import KIB, MIB, NO_ACK, PERSISTENT, TRANSIENT

from .context import Context

WAIT_MS = 200
REPLY_QUEUE = "amq.rabbitmq.reply-to"
PLAIN_QUEUES = ("classic", "committed", "dead", "due", "calls", "large", "backlog")
SUBSCRIBERS = [f"subscriber.{number}" for number in range(6)]


def declare_queues(client: CheckingClient) -> None:
    for queue in PLAIN_QUEUES:
        client.declare(queue)
    to_dead = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
    client.declare("expiring", wire.DURABLE, message_ttl=WAIT_MS, **to_dead)
    client.declare("short", wire.DURABLE, max_length=10, **to_dead)
    client.declare("quorum", queue_type="quorum")
    client.declare("ranked", max_priority=4)
    client.declare("retried", delayed_retry_type="all", delayed_retry_min=WAIT_MS)
    client.declare_exchange("later", "direct", delays=True)
    client.bind("due", "later", "due")
    for queue in SUBSCRIBERS:
        client.declare(queue)
        client.bind(queue, "amq.topic", "news.#")


def send_mixed(client: CheckingClient, bodies: list[bytes], queue: str) -> None:
    kinds = zip(bodies, cycle((PERSISTENT, TRANSIENT, TRANSIENT)))
    client.publish(wire.publish(queue, kind, body=body) for body, kind in kinds)


def classic(context: Context) -> None:
    with context.connect() as publisher, context.connect() as consumer:
        consumer.consume("classic")
        for _ in range(10):
            send_mixed(publisher, bodies := context.bodies(300), "classic")
            context.tracker.check(bodies, [consumer.ack_next() for _ in bodies])


def requeue_each_once(context: Context, queue: str) -> None:
    with context.connect() as client:
        client.send(bodies := context.bodies(500), queue)
        client.consume(queue)
        seen, acked = set(), list[bytes]()
        while len(acked) < len(bodies):
            tag, _, body = client.next_delivery()
            if body in seen:
                client.socket.sendall(wire.ack(tag))
                acked.append(body)
            else:
                client.socket.sendall(wire.reject(tag, requeue=True))
                seen.add(body)
        context.tracker.check(bodies, sorted(acked))


def quorum(context: Context) -> None:
    requeue_each_once(context, "quorum")


def retries(context: Context) -> None:
    requeue_each_once(context, "retried")


def transactions(context: Context) -> None:
    committed = []
    with context.connect() as client:
        client.call(wire.method(90, 10), 90, 11)
        for _ in range(10):
            kept, undone = context.bodies(50), context.bodies(50)
            for bodies, ending in (kept, 20), (undone, 30):
                batch = (wire.publish("committed", PERSISTENT, "", it) for it in bodies)
                client.call(b"".join(batch) + wire.method(90, ending), 90, ending + 1)
            committed += kept
    with context.connect() as client:
        context.collect(client, "committed", committed)


def priorities(context: Context) -> None:
    ranks = [context.bodies(200) for _ in range(5)]
    with context.connect() as client:
        for priority, bodies in enumerate(ranks):
            client.send(bodies, "ranked", wire.with_priority(priority))
        context.collect(client, "ranked", [it for rank in ranks[::-1] for it in rank])


def dead_letters(context: Context) -> None:
    expired, pushed_out, last = (
        context.bodies(500),
        context.bodies(500),
        context.tracker.new_bodies(10),
    )
    with context.connect() as client:
        send_mixed(client, expired, "expiring")
        send_mixed(client, pushed_out + last, "short")
        context.collect_unordered(client, "dead", expired + pushed_out)
        context.collect(client, "short", last)


def delays(context: Context) -> None:
    """A single message goes first, so that its delay can be timed."""
    with context.connect() as client:
        for bodies in context.tracker.new_bodies(1), context.bodies(500):
            start = time.monotonic()
            client.send(bodies, "due", wire.with_delay(WAIT_MS), "later")
            context.collect_unordered(client, "due", bodies)
            # The broker counts in whole milliseconds.
            if (time.monotonic() - start) * 1000 < WAIT_MS - 1:
                raise BrokerError("a delayed message came early")


def calls(context: Context) -> None:
    with context.connect() as caller, context.connect() as server:
        server.consume("calls", NO_ACK)
        caller.consume(REPLY_QUEUE, NO_ACK)
        caller.send(
            bodies := context.bodies(300), "calls", wire.with_reply_to(REPLY_QUEUE)
        )
        for _ in bodies:
            _, properties, body = server.next_delivery()
            reply_to = properties[3:].decode()
            server.socket.sendall(wire.publish(reply_to, TRANSIENT, body=body))
        context.tracker.check(bodies, [caller.next_delivery().body for _ in bodies])


def subscriptions(context: Context) -> None:
    bodies = context.bodies(300)
    with context.connect() as client:
        client.publish(
            wire.publish(f"news.{context.name}.{number}", PERSISTENT, "amq.topic", body)
            for number, body in enumerate(bodies)
        )
        for queue in SUBSCRIBERS:
            context.collect(client, queue, bodies)


def large(context: Context) -> None:
    with context.connect() as client:
        send_mixed(client, bodies := context.bodies(3, 4 * MIB), "large")
        context.collect(client, "large", bodies)


def backlog(context: Context) -> None:
    """Queues 31 MiB of transient messages, more than a shard may keep in memory."""

    def memory() -> int:
        return int(json.loads(context.broker.get("/api/queues/%2F/backlog"))["memory"])

    bodies = context.tracker.new_bodies(3_000, 16 * KIB)
    with context.connect() as client:
        send_mixed(client, bodies, "backlog")
        wait_until("the backlog is paged out", lambda: memory() < 24 * MIB)
        context.collect(client, "backlog", bodies)


def polling(context: Context) -> None:
    lists = ("overview", "queues", "connections", "channels", "bindings", "definitions")
    for _ in range(context.sized(5)):
        for name in (*lists, "consumers", "queues/%2F/backlog/messages?truncate=8"):
            json.loads(context.broker.get(f"/api/{name}"))
        context.broker.get("/metrics/per-object")
        time.sleep(0.2)


WORKLOADS = (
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
