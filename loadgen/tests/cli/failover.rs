//! `--uris`, against nodes that die. A node here is a relay in front of one broker.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::broker::Springhare;
use crate::mock::{Fault, Mock};
use crate::program::{Outcome, spawn_with};

/// Passes bytes both ways until it has used up its budget. Then it drops every connection, also later ones.
struct Relay {
    budget_bytes: AtomicI64,
    sockets: Mutex<Vec<Arc<TcpStream>>>,
}

impl Relay {
    fn copy(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if self.budget_bytes.fetch_sub(count as i64, Relaxed) <= 0 {
                for socket in self.sockets.lock().unwrap().drain(..) {
                    _ = socket.shutdown(Shutdown::Both);
                }
            }
            _ = to.write_all(&buffer[..count]);
        }
        _ = to.shutdown(Shutdown::Both);
    }
}

/// The URI of a node that dies after it has passed this many bytes to and from the broker.
pub fn mortal_node(broker_uri: &str, budget_bytes: i64) -> String {
    let (scheme, broker) = broker_uri.split_once("://").unwrap();
    let broker = broker.to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("{scheme}://{}", listener.local_addr().unwrap());
    let relay = Arc::new(Relay { budget_bytes: budget_bytes.into(), sockets: Mutex::default() });
    thread::spawn(move || {
        for client in listener.incoming() {
            let pair = [client.unwrap(), TcpStream::connect(&broker).unwrap()].map(Arc::new);
            relay.sockets.lock().unwrap().extend(pair.clone());
            for (from, to) in [(0, 1), (1, 0)] {
                let (relay, pair) = (Arc::clone(&relay), pair.clone());
                pair[to].set_nodelay(true).unwrap();
                thread::spawn(move || relay.copy(&pair[from], &pair[to]));
            }
        }
    });
    uri
}

/// The consumer takes the first node and the producer the second. A node of 100,000 bytes dies a tenth of the way in.
fn run_on(nodes: [&str; 2], flags: &str) -> Outcome {
    Outcome::of(spawn_with(&["--uris", &nodes.join(",")], &format!("-s 1000 -C 1000 {flags}")))
}

pub fn in_doubt(outcome: &Outcome) -> u64 {
    let line = outcome.output.lines().find_map(|line| line.split_once(", in doubt "));
    line.unwrap_or_else(|| panic!("{outcome:#?}")).1.parse().unwrap()
}

#[test]
fn a_consumer_whose_node_dies_gets_its_unacked_messages_again_through_another() {
    let broker = Springhare::start(1);
    let outcome = run_on([&mortal_node(&broker.uri, 100_000), &broker.uri], "-cri 0.01 -u q -qq -c 50 -A 500").passes();
    assert!(outcome.count("redelivered") > 0, "{outcome:#?}");
    assert_eq!((outcome.count("received") - outcome.count("redelivered"), in_doubt(&outcome)), (1000, 0));
}

#[test]
fn of_a_producer_whose_node_dies_only_the_unanswered_messages_are_in_doubt() {
    let broker = Springhare::start(1);
    for window in ["-c 20", "-m 20"] {
        let flags = format!("-cri 0.01 -u q -qq --delete {window}");
        let outcome = run_on([&broker.uri, &mortal_node(&broker.uri, 100_000)], &flags).passes();
        assert!(
            in_doubt(&outcome) <= 1000 - outcome.count("confirmed") && outcome.count("confirmed") >= 980,
            "{outcome:#?}"
        );
        assert_eq!(outcome.count("received") + in_doubt(&outcome), 1000);
    }
}

#[test]
fn a_queue_that_went_with_its_consumer_is_declared_again() {
    let broker = Springhare::start(1);
    let outcome = run_on([&mortal_node(&broker.uri, 100_000), &broker.uri], "-cri 0.01 -a --max-in-flight 50").passes();
    assert!(outcome.count("received") > 800, "{outcome:#?}");
    assert_eq!(outcome.count("received") + in_doubt(&outcome), 1000);
}

#[test]
fn a_failover_does_not_excuse_the_loss_of_a_confirmed_message() {
    let mock = Mock::start(Fault::Lose);
    run_on([&mock.uri, &mortal_node(&mock.uri, 100_000)], "-cri 0.01 -u q -c 5 --stall-timeout 2")
        .fails_with("error: 1 lost");
}

#[test]
fn a_consumers_failover_does_not_excuse_the_loss_of_a_message_with_delivery_mode_two() {
    let mock = Mock::start(Fault::Lose);
    let flags = "-cri 0.01 -u q -c 5 -mp deliveryMode=2 --durable -ad false --stall-timeout 1";
    let outcome = run_on([&mortal_node(&mock.uri, 100_000), &mock.uri], flags).fails_with(" lost");
    assert_eq!(in_doubt(&outcome), 0);
}

#[test]
fn a_queue_that_predeclared_did_not_find_is_known_to_be_auto_delete() {
    let broker = Springhare::start(1);
    let flags = "-cri 0.2 -p -u q -f persistent -c 50 --max-in-flight 50";
    let outcome = run_on([&mortal_node(&broker.uri, 100_000), &broker.uri], flags).passes();
    assert!(in_doubt(&outcome) > 0, "{outcome:#?}");
}

#[test]
fn a_node_that_is_down_at_the_start_is_passed_over() {
    let mock = Mock::start(Fault::None);
    assert_eq!(run_on([&mortal_node(&mock.uri, 0), &mock.uri], "").passes().count("received"), 1000);
}

#[test]
fn a_lost_connection_fails_the_run_if_no_node_is_left_or_recovery_is_off() {
    let mock = Mock::start(Fault::None);
    let only = mortal_node(&mock.uri, 100_000);
    run_on([&only, &only], "-cri 0.05 --stall-timeout 1").fails_with("could not reconnect");
    run_on([&mortal_node(&mock.uri, 100_000), &mock.uri], "-dcr")
        .fails_with("consumer 0: the broker dropped the connection");
}

#[test]
fn amqp10_clients_go_to_the_next_node_too() {
    let broker = Springhare::start(1);
    let mortal = || mortal_node(&broker.uri, 100_000).replace("amqp", "amqp10");
    let flags = "-cri 0.01 -u q -qq -c 20 -A 500 --delete";
    let outcome = run_on([&mortal(), &broker.amqp10_uri()], flags).passes();
    assert!(outcome.count("redelivered") > 0, "{outcome:#?}");
    assert_eq!((outcome.count("received") - outcome.count("redelivered"), in_doubt(&outcome)), (1000, 0));

    let outcome = run_on([&broker.amqp10_uri(), &mortal()], flags).passes();
    assert!(outcome.count("confirmed") >= 980, "{outcome:#?}");
    assert_eq!(outcome.count("received") + in_doubt(&outcome), 1000);
}
