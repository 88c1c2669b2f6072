//! What the clients of a cluster see while its nodes come and go.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{DataDirectory, HOUR, assert_same, eventually, nodes, numbered, receives, sleep_millis, table};

#[test]
fn what_is_declared_through_one_node_is_used_through_the_others() {
    let [a, b, c] = nodes::running();
    let mut owner = a.connect();
    let bodies = numbered(300, 1000);
    owner.call(declare_exchange("orders", "fanout"));
    owner.call(declare("classic"));
    a.lead("quorum");
    for queue in ["classic", "quorum"] {
        owner.call(bind(queue, "orders", ""));
    }
    b.connect().confirmed(bodies.len(), |client, number| client.publish("orders", "", &bodies[number]));
    for queue in ["classic", "quorum"] {
        assert_same(&c.connect().drain(queue), &bodies);
    }
}

#[test]
fn a_consumer_goes_on_when_the_leader_dies_and_gets_what_it_had_not_acked_again() {
    let [mut a, b, c] = nodes::running();
    a.lead("orders");
    let mut publisher = b.connect();
    let mut consumer = c.connect();
    publisher.put("orders", persistent(), &["held"]);
    consumer.call(consume("orders"));
    assert_eq!(consumer.receive().delivery(), (1, false));

    a.kill();
    publisher.put("orders", persistent(), &["later"]);
    let again = consumer.receive();
    assert_eq!((again.text().as_str(), again.delivery()), ("held", (2, true)));
    assert_eq!(consumer.receive().text(), "later");
}

#[test]
fn the_single_active_consumer_stays_the_one_when_the_leader_changes() {
    let [a, b, c] = nodes::running();
    a.connect().create("orders", table!("x-queue-type": "quorum", "x-single-active-consumer": true));
    let mut active = c.connect();
    let mut standby = b.connect();
    active.call(consume("orders"));
    standby.call(consume("orders"));
    a.connect().put("orders", persistent(), &["held"]);
    assert_eq!(active.receive().delivery(), (1, false));

    // A new leader is first reached from its own node.
    assert_eq!(a.queue("orders")["leader"], "a");
    a.ctl("drain").unwrap();
    assert_eq!(active.receive().delivery(), (2, true));
    active.close();
    assert_eq!(standby.receive().text(), "held");
}

#[test]
fn a_minority_confirms_nothing() {
    let [a, mut b, mut c] = nodes::running();
    a.lead("orders");
    let mut client = a.connect();
    client.call(CONFIRM);
    b.kill();
    c.kill();
    client.publish_persistent("", "orders", "alone");
    receives!(client, BasicNack { .. } | ConnectionClose { reply_code: 320, .. });
}

#[test]
fn a_node_that_returns_catches_up_on_more_than_its_memory() {
    let mut servers = nodes::planned();
    for server in servers.iter_mut() {
        server.flags = vec!["--memory-limit", "32MiB"];
    }
    nodes::start_all(&mut servers);
    let [mut a, b, mut c] = servers;
    let bodies = numbered(1000, 48_000);
    a.lead("orders");
    c.kill();
    let mut publisher = a.connect();
    for some in bodies.chunks(50) {
        publisher.put("orders", persistent(), some);
    }

    c.start();
    a.await_replicas("orders", "abc");
    for node in ["a", "b"] {
        b.ctl(&format!("delete_member orders {node}")).unwrap();
    }
    c.await_replicas("orders", "c");
    a.kill();
    assert_same(&c.connect().drain("orders"), &bodies);
}

#[test]
fn a_node_that_returns_catches_up_on_more_queues_than_are_sent_at_once() {
    let [a, _b, mut c] = nodes::running();
    let queues = Vec::from_iter((0..100).map(|number| format!("orders-{number}")));
    for queue in queues.iter() {
        a.lead(queue);
    }
    c.kill();
    let mut publisher = a.connect();
    for queue in queues.iter() {
        publisher.put(queue, persistent(), &["missed"]);
    }
    // By then the entries are gone, and only a transfer can bring the messages.
    sleep_millis(1500);

    c.start();
    for queue in queues.iter() {
        a.await_replicas(queue, "abc");
    }
}

#[test]
fn all_that_was_confirmed_is_there_when_every_node_was_killed() {
    let mut servers = nodes::running::<3>();
    let bodies = numbered(100, 100);
    servers[1].lead("quorum");
    let mut client = servers[2].connect();
    client.put("quorum", persistent(), &bodies);
    client.store("classic", &bodies);
    for server in servers.iter_mut() {
        server.kill();
    }
    nodes::start_all(&mut servers);
    for queue in ["classic", "quorum"] {
        assert_same(&servers[0].connect().drain(queue), &bodies);
    }
}

#[test]
fn a_classic_queue_is_down_with_its_node_and_an_exclusive_one_is_gone() {
    let [a, mut b, _c] = nodes::running();
    let mut owner = b.connect();
    let mut client = a.connect();
    owner.store("classic", &["before"]);
    owner.call(exclusive(declare("own")));
    assert_eq!(a.api("guest:guest", "queues/%2F/classic/messages")["messages"][0]["payload"], "before");

    b.kill();
    eventually("the queue is shown as down", || a.queue("classic")["state"] == "down");
    assert!(!client.offer("classic", persistent(), "meanwhile"));
    assert_eq!(client.refusal(get("classic")), 404);
    let browsed = a.dial("http").get("guest:guest", "/api/queues/%2F/classic/messages");
    assert!(browsed.starts_with("HTTP/1.0 503"), "{browsed}");
    eventually("the exclusive queue is gone", || client.refusal(passive(declare("own"))) == 404);

    b.start();
    eventually("the queue takes messages again", || client.offer("classic", persistent(), "after"));
    assert_eq!(client.drain("classic"), ["before", "after"]);
}

#[test]
fn delayed_messages_and_deduplication_keys_outlive_any_node() {
    let mut servers = nodes::running::<3>();
    let mut client = servers[0].connect();
    let arguments = table!("x-delayed-type": "fanout");
    client.call(durable(with_arguments(declare_exchange("later", "x-delayed-message"), &arguments)));
    client.create("once", table!("x-queue-type": "quorum", "x-deduplication-window": HOUR));
    client.call(bind("once", "later", ""));
    for (node, body) in [(0, "first"), (1, "second"), (2, "third")] {
        let headers = table!("x-delay": 1000, "x-deduplication-header": body);
        let mut client = servers[(node + 1) % 3].connect();
        client.confirmed(2, |client, _| client.publish_with("later", "", with_headers(&headers), body));
        servers[node].kill();
        client.await_depth("once", node as u32 + 1);
        servers[node].start();
    }
    assert_eq!(servers[0].connect().drain("once"), ["first", "second", "third"]);
}

#[test]
fn a_message_that_is_damaged_on_the_leader_comes_from_another_replica() {
    let mut servers = nodes::planned::<3>();
    let bodies = numbered(300, 1000);
    for server in servers.iter() {
        server.configure("segment_size = 64KiB");
    }
    nodes::start_all(&mut servers);
    servers[0].lead("orders");
    servers[0].connect().put("orders", persistent(), &bodies);
    let data = DataDirectory::new(servers[0].path("springhare-data"));
    // The message's Raft entry is replaced by a record of the queue, and later messages seal that segment.
    sleep_millis(1500);
    for queue in ["on one shard", "on the other"] {
        servers[0].connect().store(queue, &vec!["-".repeat(1000); 300]);
    }
    servers[0].kill();
    for (file, offset) in data.find_text("<000100>") {
        File::options().write(true).open(file).unwrap().write_all_at(b"spoilt", offset as u64).unwrap();
    }
    assert!(data.verify(&[]).1.contains("replace_cluster_node"));

    servers[0].start();
    servers[1].await_replicas("orders", "abc");
    for server in servers[1..].iter() {
        _ = server.ctl("drain").unwrap();
    }
    assert_eq!(servers[0].queue("orders")["leader"], "a");
    for server in servers[1..].iter() {
        _ = server.ctl("revive").unwrap();
    }
    let mut client = servers[1].connect();
    let mut seen = BTreeSet::new();
    client.call(consume("orders"));
    while seen.len() < bodies.len() {
        seen.insert(client.receive().text());
    }
    assert_same(&Vec::from_iter(seen), &bodies);
    assert_ne!(servers[1].queue("orders")["leader"], "a");
}

#[test]
fn a_queue_without_a_majority_shows_which_replicas_are_down() {
    let [a, mut b, mut c] = nodes::running();
    a.lead("orders");
    b.kill();
    c.kill();
    eventually("it has no leader", || a.ctl("quorum_status orders").unwrap().contains("a\tcandidate"));
    assert!(a.ctl("quorum_status orders").unwrap().contains("c\tdown"));
}
