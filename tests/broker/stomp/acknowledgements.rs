//! What an ACK or NACK covers, and what becomes of the messages that get none.

use wire::stomp::Command;

use super::client::{Headers, LISTENER, StompClient, assert_contains, on_each_stomp_broker, start_broker, text};
use crate::harness::{ConfiguredServer, assert_same, numbered, table};

const CUMULATIVE: &[(&str, &str)] = &[("ack", "client")];

#[test]
fn a_cumulative_ack_covers_thousands_of_messages_but_none_of_another_subscription() {
    on_each_stomp_broker(|broker| {
        let (mut amqp, mut client) = (broker.connect(), StompClient::connect(broker));
        amqp.store("other", &["kept"]);
        amqp.store("many", &numbered(6000, 8));
        client.subscribe("other", "/queue/other", CUMULATIVE);
        assert_eq!(client.bodies(1), ["kept"]);
        client.subscribe("many", "/queue/many", CUMULATIVE);
        client.bodies(5997);
        let covered = client.message();
        client.bodies(2);
        client.ack(&covered, &[]);
        client.disconnect();
        assert_eq!(amqp.drain("other"), ["kept"]);
        assert_same(&amqp.drain("many"), &numbered(6000, 8)[5998..]);
    });
}

#[test]
fn a_second_ack_for_one_message_closes_the_connection() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::connect(&broker);
    client.subscribe("s", "/queue/q", CUMULATIVE);
    client.send("/queue/q", &[], "once");
    let message = client.message();
    client.ack(&message, &[]);
    assert_eq!(client.refusal(Command::Ack, &[("id", &message.header("ack").unwrap())]), "precondition_failed");
    client.assert_closed();
}

#[test]
fn an_ack_from_an_earlier_connection_settles_nothing() {
    let broker = start_broker(1, &[]);
    broker.connect().store("q", &["work"]);
    let subscribed = || {
        let mut client = StompClient::connect(&broker);
        client.subscribe("a@@b@", "/queue/q", CUMULATIVE);
        (client.message(), client)
    };
    let (stale, first) = subscribed();
    first.disconnect();
    let (fresh, mut second) = subscribed();
    assert_eq!(second.refusal(Command::Ack, &[("id", &stale.header("ack").unwrap())]), "Subscription not found");
    second.ack(&fresh, &[]);
    second.disconnect();
    assert_eq!(broker.connect().depth("q"), 0);
}

#[test]
fn after_unsubscribe_a_message_stays_with_the_connection_and_its_id() {
    let broker = start_broker(1, &[]);
    let (mut amqp, mut client) = (broker.connect(), StompClient::connect(&broker));
    amqp.store("q", &["a", "b", "c"]);
    client.subscribe("s", "/queue/q", CUMULATIVE);
    let [a, b, _] = [(); 3].map(|()| client.message());
    client.call(Command::Unsubscribe, &[("id", "s")]);
    assert_eq!(client.refusal(Command::Ack, &[("id", &b.header("ack").unwrap())]), "Subscription not found");
    assert_eq!(amqp.depth("q"), 0);
    client.subscribe("s", "/queue/q", &[("ack", "client-individual")]);
    client.ack(&a, &[]);
    client.disconnect();
    assert_eq!(amqp.drain("q"), ["b", "c"]);
}

#[test]
fn a_message_that_is_not_acknowledged_in_time_closes_the_connection() {
    let broker = start_broker(1, &["--consumer-timeout", "200"]);
    broker.connect().store("q", &["slow"]);
    let mut client = StompClient::connect(&broker);
    client.subscribe("s", "/queue/q", CUMULATIVE);
    assert_contains(&client.closing_error(), "precondition_failed");
    assert_eq!(broker.connect().drain("q"), ["slow"]);
}

#[test]
fn a_setting_makes_nack_discard_by_default() {
    let server = ConfiguredServer::running(&format!("{LISTENER}\nstomp.default_nack_requeue = false"));
    let (mut amqp, mut client) = (server.connect(), StompClient::over(server.dial("stomp")).logged_in(&[]));
    amqp.create("dead", table!());
    amqp.create_with_dead_letter_queue("dead", "q", table!());
    client.subscribe("s", "/amq/queue/q", CUMULATIVE);
    client.send("/amq/queue/q", &[], "bad");
    for requeue in [&[("requeue", "true")][..], &[]] {
        let message = client.message();
        assert_eq!(text(&message), "bad");
        client.call(Command::Nack, &[&[("id", &*message.header("ack").unwrap())], requeue].concat());
    }
    assert_eq!(amqp.await_message("dead").text(), "bad");
}

#[test]
fn a_prefetch_count_also_holds_for_later_subscriptions_that_give_none() {
    let broker = start_broker(1, &[]);
    let (mut amqp, mut client) = (broker.connect(), StompClient::connect(&broker));
    let cases: [(&str, Headers<'_>, usize); 4] = [
        ("default", &[], 5),
        ("given", &[("prefetch-count", "2")], 2),
        ("inherited", &[], 2),
        ("lifted", &[("prefetch-count", "0")], 5),
    ];
    for (queue, headers, count) in cases {
        amqp.store(queue, &numbered(5, 8));
        client.subscribe(queue, queue, &[CUMULATIVE, headers].concat());
        client.bodies(count);
        assert_eq!(amqp.drain(queue).len(), 5 - count, "{queue}");
    }
}
