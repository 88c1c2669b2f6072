//! A receipt for a message means that it is safe.

use wire::stomp::Command;

use super::client::{StompClient, on_each_stomp_broker, start_broker};
use crate::harness::{Stop, assert_same, numbered, table};

#[test]
fn the_receipt_of_disconnect_comes_last_and_the_messages_before_it_survive_a_kill() {
    on_each_stomp_broker(|broker| {
        let (mut client, bodies) = (StompClient::connect(broker), numbered(200, 20));
        for (number, body) in bodies.iter().enumerate() {
            let headers = [("persistent", "true"), ("receipt", body)];
            client.post("/queue/q", &headers[..if number % 4 == 3 { 2 } else { 1 }], body);
        }
        client.0.send(Command::Disconnect, &[("receipt", "end")], b"");
        for body in bodies.iter().skip(3).step_by(4) {
            assert_eq!(client.answer(), format!("RECEIPT {body}"));
        }
        assert_eq!(client.answer(), "RECEIPT end");
        broker.restart(Stop::Kill);
        assert_same(&broker.connect().drain("q"), &bodies);
    });
}

#[test]
fn a_refused_message_gets_an_error_in_place_of_its_receipt() {
    let broker = start_broker(1, &[]);
    broker.connect().create("full", table!("x-max-length": 1, "x-overflow": "reject-publish"));
    let mut client = StompClient::connect(&broker);
    for (destination, receipt) in [("/amq/queue/full", "a"), ("/amq/queue/full", "b"), ("/topic/unroutable", "c")] {
        client.post(destination, &[("receipt", receipt)], "");
    }
    assert_eq!([(); 3].map(|()| client.answer()), ["RECEIPT a", "ERROR b", "RECEIPT c"]);
    client.disconnect();
}
