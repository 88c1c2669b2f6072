//! What a COMMIT carries out, and when it is answered.

use wire::stomp::Command;

use super::client::{StompClient, on_each_stomp_broker, start_broker};
use crate::harness::{Stop, assert_same, numbered, table};

const IN_TRANSACTION: (&str, &str) = ("transaction", "t");

#[test]
fn a_commit_of_many_steps_that_has_its_receipt_survives_a_kill() {
    on_each_stomp_broker(|broker| {
        let (mut client, bodies) = (StompClient::connect(broker), numbered(3000, 20));
        client.call(Command::Begin, &[IN_TRANSACTION]);
        for body in &bodies {
            client.post("/queue/q", &[IN_TRANSACTION, ("persistent", "true")], body);
        }
        client.call(Command::Commit, &[IN_TRANSACTION]);
        broker.restart(Stop::Kill);
        assert_same(&broker.connect().drain("q"), &bodies);
    });
}

#[test]
fn the_receipts_of_a_transactions_messages_follow_that_of_its_commit() {
    let broker = start_broker(1, &[]);
    broker.connect().create("small", table!("x-max-length": 3, "x-overflow": "reject-publish"));
    let mut client = StompClient::connect(&broker);
    for expected in [["RECEIPT commit", "RECEIPT a", "RECEIPT b"], ["ERROR commit", "RECEIPT a", "ERROR b"]] {
        client.call(Command::Begin, &[IN_TRANSACTION]);
        for receipt in ["a", "b"] {
            client.post("/amq/queue/small", &[IN_TRANSACTION, ("receipt", receipt)], "");
        }
        client.post("/queue/other", &[("receipt", "outside"), ("persistent", "true")], "");
        client.0.send(Command::Commit, &[IN_TRANSACTION, ("receipt", "commit")], b"");
        assert_eq!(client.answer(), "RECEIPT outside");
        assert_eq!([(); 3].map(|()| client.answer()), expected);
    }
}

#[test]
fn a_second_begin_starts_the_transaction_again() {
    let broker = start_broker(1, &[]);
    let mut client = StompClient::connect(&broker);
    for body in ["dropped", "kept"] {
        client.call(Command::Begin, &[IN_TRANSACTION]);
        client.post("/queue/q", &[IN_TRANSACTION], body);
    }
    client.call(Command::Commit, &[IN_TRANSACTION]);
    assert_eq!(client.refusal(Command::Commit, &[IN_TRANSACTION]), "Bad transaction");
    assert_eq!(broker.connect().drain("q"), ["kept"]);
}

#[test]
fn a_cumulative_ack_is_committed_even_after_its_subscription_has_ended() {
    let broker = start_broker(1, &[]);
    broker.connect().store("q", &["a", "b", "c"]);
    let mut client = StompClient::connect(&broker);
    client.subscribe("s", "/queue/q", &[("ack", "client")]);
    let [_, second, _] = [(); 3].map(|()| client.message());
    client.call(Command::Begin, &[IN_TRANSACTION]);
    client.ack(&second, &[IN_TRANSACTION]);
    client.call(Command::Unsubscribe, &[("id", "s")]);
    client.call(Command::Commit, &[IN_TRANSACTION]);
    client.disconnect();
    assert_eq!(broker.connect().drain("q"), ["c"]);
}
