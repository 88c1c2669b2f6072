"""The HTTP API with AMQPStorm's management client. Usage: with_amqpstorm.py URL

The API's address is in the environment, as API_URL.
"""

import os
import sys

from amqpstorm.management.api import ManagementApi
from amqpstorm.management.exception import ApiError
from amqpstorm.uri_connection import UriConnection

API_URL = os.environ["API_URL"]


def a_user_gets_a_vhost(guest: ManagementApi) -> ManagementApi:
    guest.virtual_host.create("shop")
    guest.user.create("ann", "secret", tags="management")
    guest.user.set_permission("ann", "shop")
    assert guest.user.get_permission("ann", "shop")["read"] == ".*"
    ann = ManagementApi(API_URL, "ann", "secret")
    assert [vhost["name"] for vhost in ann.virtual_host.list()] == ["shop"]
    return ann


def a_message_follows_a_binding(ann: ManagementApi) -> None:
    ann.exchange.declare("events", "topic", virtual_host="shop")
    ann.queue.declare("orders", virtual_host="shop", durable=True)
    ann.queue.bind("orders", "events", "eu.*", virtual_host="shop")
    assert ann.basic.publish("one", "eu.de", "events", "shop") == {"routed": True}
    assert ann.queue.get("orders", "shop")["messages"] == 1
    [message] = ann.basic.get("orders", "shop")
    assert not isinstance(message, dict) and message.body == "one"
    ann.queue.unbind("orders", "events", "eu.*", virtual_host="shop")
    assert ann.basic.publish("two", "eu.de", "events", "shop") == {"routed": False}


def a_list_comes_in_pages(guest: ManagementApi) -> None:
    names = [f"job{number}" for number in range(5)]
    for name in [*names, "other"]:
        guest.queue.declare(name)
    assert [it["name"] for it in guest.queue.list(name="job", page_size=2)] == names


def a_connection_is_listed_and_closed(guest: ManagementApi) -> None:
    client = UriConnection(f"{sys.argv[1]}/%2F")
    client.channel()
    [connection], [channel] = guest.connection.list(), guest.channel.list()
    assert channel["connection_details"]["name"] == connection["name"]
    guest.connection.close(connection["name"])
    assert guest.connection.list() == []


def a_deleted_user_is_refused(guest: ManagementApi, ann: ManagementApi) -> None:
    guest.user.delete("ann")
    status = None
    try:
        ann.whoami()
    except ApiError as error:
        status = error.error_code
    assert status == 401, status


guest = ManagementApi(API_URL, "guest", "guest")
assert guest.aliveness_test() == guest.healthchecks.get() == {"status": "ok"}
assert guest.node(guest.overview()["node"])["running"]
ann = a_user_gets_a_vhost(guest)
a_message_follows_a_binding(ann)
a_list_comes_in_pages(guest)
a_connection_is_listed_and_closed(guest)
a_deleted_user_is_refused(guest, ann)
