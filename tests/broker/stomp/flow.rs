//! Clients that move between shards, hang up early, are blocked, or do not read.

use std::io::Write;
use std::net::Shutdown;
use std::thread;

use wire::stomp::Command;

use super::client::{StompClient, assert_contains, start_broker};
use crate::harness::methods::{consume, no_ack};
use crate::harness::{eventually, numbered, table};

const MIB: usize = 1 << 20;

#[test]
fn senders_and_subscribers_move_to_the_shard_of_their_queue() {
    let broker = start_broker(4, &[]);
    let [mut first, mut second, mut subscriber] = [(); 3].map(|()| StompClient::connect(&broker));
    first.send("/queue/q", &[], "a");
    second.send("/amq/queue/q", &[], "b");
    subscriber.subscribe("s", "/queue/q", &[]);
    assert_eq!(subscriber.bodies(2), ["a", "b"]);
    let shard = broker.api().get("queues/%2F/q?columns=shard");
    assert_eq!(broker.api().get("connections?columns=shard"), serde_json::json!([shard, shard, shard]));
}

#[test]
fn a_client_that_sends_and_hangs_up_without_waiting_loses_nothing() {
    let broker = start_broker(4, &[]);
    for _ in 0..8 {
        let mut client = StompClient::dial(&broker);
        client.0.send(Command::Connect, &[], b"");
        client.0.send(Command::Begin, &[("transaction", "t")], b"");
        for headers in [&[][..], &[("transaction", "t")]].repeat(50) {
            client.post("/queue/q", headers, "body");
        }
        client.0.send(Command::Commit, &[("transaction", "t")], b"");
        client.0.flush().unwrap();
        client.0.stream().tcp.shutdown(Shutdown::Write).unwrap();
        assert!(client.0.into_parts().0.ends());
    }
    broker.connect().await_depth("q", 800);
}

#[test]
fn an_alarm_blocks_a_sender_until_its_queue_is_drained() {
    let broker = start_broker(1, &["--disk-free-limit", "1000000GiB"]);
    let (mut amqp, mut client) = (broker.connect(), StompClient::connect(&broker));
    amqp.create("q", table!());
    let mut sent = 0;
    eventually("the sender is blocked", || {
        client.post("/queue/q", &[("persistent", "true")], sent.to_string());
        client.0.flush().unwrap();
        sent += 1;
        broker.api().get("connections").as_array().unwrap().iter().any(|it| it["state"] == "blocked")
    });
    client.post("/queue/q", &[("receipt", "late")], sent.to_string());
    client.0.flush().unwrap();
    amqp.store("elsewhere", &["a round trip to the disk"]);
    assert!(amqp.depth("q") <= sent, "a blocked SEND was taken");
    amqp.call(no_ack(consume("q")));
    for number in 0..=sent {
        assert_eq!(amqp.receive().text(), number.to_string());
    }
    assert_eq!(client.answer(), "RECEIPT late");
}

#[test]
fn the_messages_for_a_subscriber_that_does_not_read_stay_in_their_queue() {
    let broker = start_broker(1, &[]);
    let (mut amqp, mut client) = (broker.connect(), StompClient::connect(&broker));
    client.subscribe("s", "/queue/q", &[]);
    let bodies = numbered(160, MIB / 4);
    amqp.put("q", Default::default(), &bodies);
    assert!(amqp.depth("q") > 60);
    assert!(client.bodies(bodies.len()) == bodies);
}

#[test]
fn clients_that_never_read_their_receipts_are_dropped_when_memory_is_short() {
    let broker = start_broker(1, &["--memory-limit", "64MiB"]);
    let receipt = "r".repeat(100_000);
    let frames = format!("BEGIN\ntransaction:t\nreceipt:{receipt}\n\n\0").repeat(400);
    let clients = [(); 2].map(|()| StompClient::connect(&broker));
    thread::scope(|scope| {
        for mut socket in clients.iter().map(|client| &client.0.stream().tcp) {
            let frames = frames.as_bytes();
            scope.spawn(move || socket.write_all(frames));
        }
        eventually("one is dropped", || broker.log().contains("short of memory"));
        for client in &clients {
            _ = client.0.stream().tcp.shutdown(Shutdown::Both);
        }
    });
    StompClient::connect(&broker).send("/queue/q", &[], "served");
}

#[test]
fn a_transaction_that_outgrows_the_memory_closes_its_connection() {
    let broker = start_broker(1, &["--memory-limit", "64MiB"]);
    let mut client = StompClient::connect(&broker);
    client.call(Command::Begin, &[("transaction", "t")]);
    for _ in 0..60 {
        client.post("/queue/q", &[("transaction", "t")], vec![b'x'; MIB]);
    }
    assert_contains(&client.closing_error(), "short of memory");
    assert_eq!(broker.connect().depth("q"), 0);
}
