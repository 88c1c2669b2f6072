//! Sending and receiving, credit, the limits of sessions and links, and direct reply-to.

use wire::amqp10::*;
use wire::amqp091::Properties;

use super::frame_writer::{data, encoded, receiver, sender};
use super::library_client::{LibraryClient, message, text};
use super::raw_client::{RawClient, Shutdown};
use crate::harness::methods::{consume, declare, no_ack};
use crate::harness::{ConfiguredServer, assert_same, numbered, on_each_broker};

#[test]
fn messages_of_every_size_arrive_in_order_through_queues_on_every_shard() {
    let bodies = [numbered(50, 10), numbered(2, 1 << 20), numbered(3, 5000)].concat();
    on_each_broker(|broker| {
        let queues = broker.four_queues();
        let [mut publisher, mut consumer] = [(); 2].map(|()| LibraryClient::connect(broker.address()));
        for queue in queues {
            let address = format!("/queues/{queue}");
            publisher.publish(&address, bodies.iter().map(|body| message(body)));
            assert_same(&consumer.consume(&address, bodies.len()), &bodies);
        }
        publisher.close();
        consumer.close();
        assert_eq!(queues.map(|queue| broker.connect().depth(queue)), [0; 4]);
    });
}

#[test]
fn a_link_without_credit_does_not_hold_up_another_on_its_session() {
    on_each_broker(|broker| {
        let [slow, fast, ..] = broker.four_queues();
        let mut owner = broker.connect();
        owner.fill(slow, 1000);
        owner.fill(fast, 300);
        let mut client = LibraryClient::connect(broker.address());
        let mut stalled = client.receiver(&format!("/queues/{slow}"));
        assert_eq!(text(&client.take(&mut stalled)), "0");
        let expected = Vec::from_iter((0..300).map(|number| number.to_string()));
        assert_same(&client.consume(&format!("/queues/{fast}"), 300), &expected);
        assert_eq!(owner.depth(slow), 999);
        assert_eq!(text(&client.take(&mut stalled)), "1");
    });
}

#[test]
fn an_aborted_delivery_queues_nothing() {
    on_each_broker(|broker| {
        broker.connect().call(declare("q"));
        let mut client = RawClient::connect(broker.address());
        client.attach_sender(0, "/queues/q");
        let first = client.out.next_delivery(0);
        client.out.transfer(Transfer { more: true, ..first }, &data("aborted later"));
        client.out.transfer(Transfer { aborted: true, ..Transfer::default() }, &[]);
        let only = client.out.next_delivery(0);
        client.out.transfer(Transfer { aborted: true, ..only }, &data("aborted at once"));
        client.publish(0, &data("whole"));
        assert_eq!(broker.connect().drain("q"), ["whole"]);
    });
}

#[test]
fn the_parts_of_deliveries_on_two_links_may_alternate() {
    on_each_broker(|broker| {
        let [first, second, ..] = broker.four_queues();
        let mut client = RawClient::connect(broker.address());
        let links = [(0, first), (1, second)];
        for (handle, queue) in links {
            client.attach_sender(handle, &format!("/queues/{queue}"));
        }
        for (handle, queue) in links {
            let transfer = client.out.next_delivery(handle);
            client.out.transfer(Transfer { more: true, ..transfer }, &data(queue)[..4]);
        }
        for (handle, queue) in links {
            client.out.transfer(Transfer { handle, ..Transfer::default() }, &data(queue)[4..]);
        }
        client.await_accepted(2);
        assert_eq!([first, second].map(|queue| broker.connect().drain(queue)), [[first], [second]]);
    });
}

#[test]
fn sessions_and_links_beyond_the_configured_numbers_are_refused() {
    let server = ConfiguredServer::running("session_max_per_connection = 2\nlink_max_per_session = 2");
    server.connect().call(declare("q"));
    let framing_error = Shutdown::Connection(condition::FRAMING_ERROR.into());

    let mut client = RawClient::connect(server.addresses("amqp")[0]);
    client.out.channel = 1;
    client.out.begin();
    assert!(matches!(client.receive().performative(), Performative::Begin(Begin { handle_max: Some(1), .. })));
    client.out.channel = 2;
    client.out.begin();
    assert_eq!(client.await_shutdown(), framing_error);

    let mut client = RawClient::connect(server.addresses("amqp")[0]);
    client.attach_sender(0, "/queues/q");
    client.attach_sender(1, "/queues/q");
    client.out.put(&sender(2, "/queues/q"));
    assert_eq!(client.await_shutdown(), framing_error);
}

#[test]
fn an_amqp091_server_answers_an_amqp10_caller_directly() {
    on_each_broker(|broker| {
        let mut server = broker.connect();
        server.call(declare("calls"));
        server.call(no_ack(consume("calls")));
        let mut caller = RawClient::connect(broker.address());
        let source = Source {
            dynamic: true,
            expiry_policy: Some(Symbol("link-detach")),
            capabilities: Value::Symbol("rabbitmq:volatile-queue"),
            ..Source::default()
        };
        let snd_settle_mode = SenderSettleMode::Settled;
        let answer = caller.attach(Attach { source: Some(source), snd_settle_mode, ..receiver(0, "") });
        let Performative::Attach(Attach { source: Some(source), .. }) = answer.performative() else { unreachable!() };
        caller.out.grant(0, 0, 1);
        caller.attach_sender(1, "/queues/calls");
        let properties = MessageProperties { reply_to: source.address, ..MessageProperties::default() };
        caller.publish(1, &[encoded(&properties), data("question")].concat());

        let call = server.receive();
        server.publish("", str::from_utf8(call.properties().reply_to.unwrap()).unwrap(), "answer");
        server.flush();
        assert_eq!(caller.delivery().text(), "answer");
    });
}

#[test]
fn an_amqp10_server_answers_an_amqp091_caller_directly() {
    on_each_broker(|broker| {
        let mut caller = broker.connect();
        caller.call(declare("calls"));
        caller.call(no_ack(consume("amq.rabbitmq.reply-to")));
        let properties = Properties { reply_to: Some(b"amq.rabbitmq.reply-to"), ..Properties::default() };
        caller.publish_with("", "calls", properties, "question");
        caller.flush();

        let mut server = LibraryClient::connect(broker.address());
        let mut calls = server.receiver("/queues/calls");
        let reply_to = server.take(&mut calls).into_message().properties.unwrap().reply_to.unwrap();
        server.publish(&reply_to, [message("answer")]);
        assert_eq!(caller.receive().text(), "answer");
    });
}
