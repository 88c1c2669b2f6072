//! A shard that has stopped, or a link that is slow, takes no healthy node down with it.
//!
//! How soon a stalled node loses its leaderships is checked by the simulation, whose clock no busy machine can disturb.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use springhare::limits::{CUT_OFF_MILLIS, LEASE_MILLIS};

use crate::harness::methods::*;
use crate::harness::relay::Relays;
use crate::harness::{ConfiguredServer, assert_same, nodes, numbered};

/// After this time, a node that got no lease would have closed its connections.
const LONG: Duration = Duration::from_millis(LEASE_MILLIS + CUT_OFF_MILLIS + 500);
/// One queue for each shard.
const QUEUES: [&str; 2] = ["orders", "payments"];

/// The first node has founded the cluster, and so leads the catalog as well as the queues.
fn the_others_go_on_without(shard: usize) {
    let [a, b, c] = nodes::running();
    for queue in QUEUES {
        a.lead(queue);
        a.connect().put(queue, persistent(), &["before"]);
    }
    let mut clients = [b.connect(), c.connect()];

    let stopped = a.stop_shard(shard);
    let began = Instant::now();
    for (client, queue) in clients.iter_mut().zip(QUEUES) {
        client.put(queue, persistent(), &["during"]);
    }
    a.await_log("this node has stalled");
    b.await_log("a node has stalled");
    clients[0].call(declare("declared meanwhile"));
    thread::sleep(LONG.saturating_sub(began.elapsed()));
    for (client, queue) in clients.iter_mut().zip(QUEUES) {
        assert_ne!(b.queue(queue)["leader"], "a");
        assert_eq!(client.depth(queue), 2);
    }

    drop(stopped);
    a.await_log("recovered from its stall");
    for (client, queue) in clients.iter_mut().zip(QUEUES) {
        b.await_replicas(queue, "abc");
        assert_eq!(client.drain(queue), ["before", "during"]);
    }
}

#[test]
fn the_others_go_on_when_the_first_shard_of_a_node_stops() {
    the_others_go_on_without(0);
}

#[test]
fn the_others_go_on_when_another_shard_of_a_node_stops() {
    the_others_go_on_without(1);
}

/// Each publisher has a queue of its own. Together they must keep the links busy for longer than [`LONG`].
fn publish_over_slow_links(megabits: u64, publishers: usize, bodies: &[String]) {
    let mut servers: [ConfiguredServer; 3] = nodes::planned();
    let relays = Relays::between(&servers);
    nodes::start_all(&mut servers);
    let queues = Vec::from_iter((0..publishers).map(|number| format!("orders-{number}")));
    for queue in queues.iter() {
        servers[0].lead(queue);
    }
    let mut bystanders = servers.each_ref().map(ConfiguredServer::connect);

    relays.limit(Some(megabits));
    let began = Instant::now();
    thread::scope(|scope| {
        for queue in &queues {
            let mut publisher = servers[0].connect();
            scope.spawn(move || publisher.put(queue, persistent(), bodies));
        }
    });
    assert!(began.elapsed() > LONG, "the links were not slow");
    for bystander in &mut bystanders {
        assert_eq!(bystander.depth(&queues[0]), bodies.len() as u32);
    }

    relays.limit(None);
    assert_same(&bystanders[1].drain(&queues[0]), bodies);
}

#[test]
fn three_messages_of_15_mb_over_40_mbit_close_no_connection() {
    publish_over_slow_links(40, 1, &numbered(3, 15_000_000));
}

#[test]
fn eight_publishers_of_100_kb_over_100_mbit_close_no_connection() {
    publish_over_slow_links(100, 8, &numbered(125, 100_000));
}

#[test]
fn an_import_of_large_definitions_over_4_mbit_closes_no_connection() {
    let mut servers: [ConfiguredServer; 3] = nodes::planned();
    let relays = Relays::between(&servers);
    nodes::start_all(&mut servers);
    let mut bystanders = servers.each_ref().map(ConfiguredServer::connect);
    let parameter = |number| json!({ "name": format!("note-{number}"), "value": "x".repeat(20_000) });
    let file = json!({
        "global_parameters": Vec::from_iter((0..250).map(parameter)),
        "queues": [{ "vhost": "/", "name": "imported" }],
    });
    servers[0].write("definitions.json", file.to_string());

    relays.limit(Some(4));
    let began = Instant::now();
    servers[0].ctl(&format!("import_definitions {}", servers[0].path("definitions.json").display())).unwrap();
    assert!(began.elapsed() > LONG, "the links were not slow");
    for bystander in &mut bystanders {
        assert_eq!(bystander.depth("imported"), 0);
    }
}
