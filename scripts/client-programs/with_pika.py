"""Confirms, returns, transactions and RPC with pika. Usage: with_pika.py URL"""

import sys

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import NackError, UnroutableError

PERSISTENT = pika.BasicProperties(delivery_mode=2)
REPLY_TO = "amq.rabbitmq.reply-to"


def drain(channel: BlockingChannel, queue: str) -> list[bytes]:
    bodies = []
    while (body := channel.basic_get(queue, auto_ack=True)[2]) is not None:
        bodies.append(body)
    return bodies


def a_full_queue_confirms_only_what_it_takes(channel: BlockingChannel) -> None:
    limit = {"x-max-length": 2, "x-overflow": "reject-publish"}
    channel.queue_declare("confirmed", durable=True, arguments=limit)
    channel.confirm_delivery()
    refused = []
    for body in b"one", b"two", b"three":
        try:
            channel.basic_publish("", "confirmed", body, PERSISTENT)
        except NackError:
            refused.append(body)
    assert refused == [b"three"], refused
    assert drain(channel, "confirmed") == [b"one", b"two"]


def an_unroutable_message_is_returned(channel: BlockingChannel) -> None:
    channel.confirm_delivery()
    returned = []
    try:
        channel.basic_publish("amq.direct", "nowhere", b"lost", mandatory=True)
    except UnroutableError as error:
        returned = [(it.method.reply_code, it.body) for it in error.messages]
    assert returned == [(312, b"lost")], returned


def only_what_is_committed_arrives(channel: BlockingChannel) -> None:
    channel.queue_declare("orders", durable=True)
    channel.tx_select()
    channel.basic_publish("", "orders", b"rolled back", PERSISTENT)
    channel.tx_rollback()
    channel.basic_publish("", "orders", b"committed", PERSISTENT)
    channel.tx_commit()
    assert drain(channel, "orders") == [b"committed"]


def a_call_is_answered(caller: BlockingChannel, server: BlockingChannel) -> None:
    server.queue_declare("shout", exclusive=True)
    answers = []
    caller.basic_consume(
        REPLY_TO,
        lambda _channel, _method, it, body: answers.append((it.correlation_id, body)),
        auto_ack=True,
    )
    call = pika.BasicProperties(reply_to=REPLY_TO, correlation_id="7")
    caller.basic_publish("", "shout", b"hello", call)

    _, request, body = next(server.consume("shout", auto_ack=True))
    assert request and request.reply_to and body
    answer = pika.BasicProperties(correlation_id=request.correlation_id)
    server.basic_publish("", request.reply_to, body.upper(), answer)
    while not answers:
        caller.connection.process_data_events(time_limit=1)
    assert answers == [("7", b"HELLO")], answers


broker = pika.URLParameters(sys.argv[1])
with pika.BlockingConnection(broker) as one, pika.BlockingConnection(broker) as other:
    a_full_queue_confirms_only_what_it_takes(one.channel())
    an_unroutable_message_is_returned(one.channel())
    only_what_is_committed_arrives(one.channel())
    a_call_is_answered(one.channel(), other.channel())
