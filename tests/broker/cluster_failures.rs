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
    let (mut owner, bodies) = (a.connect(), numbered(300, 1000));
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
    let (mut publisher, mut consumer) = (b.connect(), c.connect());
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
    let (mut active, mut standby) = (c.connect(), b.connect());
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
    let mut sites = nodes::planned();
    sites.iter_mut().for_each(|site| site.flags = vec!["--memory-limit", "32MiB"]);
    nodes::start_all(&mut sites);
    let ([mut a, b, mut c], bodies) = (sites, numbered(1000, 48_000));
    a.lead("orders");
    c.kill();
    let mut publisher = a.connect();
    bodies.chunks(50).for_each(|some| publisher.put("orders", persistent(), some));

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
    queues.iter().for_each(|queue| a.lead(queue));
    c.kill();
    let mut publisher = a.connect();
    queues.iter().for_each(|queue| publisher.put(queue, persistent(), &["missed"]));
    // By then the entries are gone, and only a transfer can bring the messages.
    sleep_millis(1500);

    c.start();
    queues.iter().for_each(|queue| a.await_replicas(queue, "abc"));
}

#[test]
fn all_that_was_confirmed_is_there_when_every_node_was_killed() {
    let (mut sites, bodies) = (nodes::running::<3>(), numbered(100, 100));
    sites[1].lead("quorum");
    let mut client = sites[2].connect();
    client.put("quorum", persistent(), &bodies);
    client.store("classic", &bodies);
    sites.iter_mut().for_each(|site| site.kill());
    nodes::start_all(&mut sites);
    for queue in ["classic", "quorum"] {
        assert_same(&sites[0].connect().drain(queue), &bodies);
    }
}

#[test]
fn a_classic_queue_is_down_with_its_node_and_an_exclusive_one_is_gone() {
    let [a, mut b, _c] = nodes::running();
    let (mut owner, mut client) = (b.connect(), a.connect());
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
    let mut sites = nodes::running::<3>();
    let mut client = sites[0].connect();
    let arguments = table!("x-delayed-type": "fanout");
    client.call(durable(with_arguments(declare_exchange("later", "x-delayed-message"), &arguments)));
    client.create("once", table!("x-queue-type": "quorum", "x-deduplication-window": HOUR));
    client.call(bind("once", "later", ""));
    for (node, body) in [(0, "first"), (1, "second"), (2, "third")] {
        let headers = table!("x-delay": 1000, "x-deduplication-header": body);
        let mut client = sites[(node + 1) % 3].connect();
        client.confirmed(2, |client, _| client.publish_with("later", "", with_headers(&headers), body));
        sites[node].kill();
        client.await_depth("once", node as u32 + 1);
        sites[node].start();
    }
    assert_eq!(sites[0].connect().drain("once"), ["first", "second", "third"]);
}

#[test]
fn a_message_that_is_damaged_on_the_leader_comes_from_another_replica() {
    let (mut sites, bodies) = (nodes::planned::<3>(), numbered(300, 1000));
    sites.iter().for_each(|site| site.configure("segment_size = 64KiB"));
    nodes::start_all(&mut sites);
    sites[0].lead("orders");
    sites[0].connect().put("orders", persistent(), &bodies);
    let data = DataDirectory::new(sites[0].path("springhare-data"));
    // Its entry gives way to a record of the queue, and later messages seal that segment.
    sleep_millis(1500);
    for queue in ["on one shard", "on the other"] {
        sites[0].connect().store(queue, &vec!["-".repeat(1000); 300]);
    }
    sites[0].kill();
    for (file, offset) in data.places_of("<000100>") {
        File::options().write(true).open(file).unwrap().write_all_at(b"spoilt", offset as u64).unwrap();
    }
    assert!(data.verify(&[]).1.contains("replace_cluster_node"));

    sites[0].start();
    sites[1].await_replicas("orders", "abc");
    sites[1..].iter().for_each(|site| _ = site.ctl("drain").unwrap());
    assert_eq!(sites[0].queue("orders")["leader"], "a");
    sites[1..].iter().for_each(|site| _ = site.ctl("revive").unwrap());
    let (mut client, mut seen) = (sites[1].connect(), BTreeSet::new());
    client.call(consume("orders"));
    while seen.len() < bodies.len() {
        seen.insert(client.receive().text());
    }
    assert_same(&Vec::from_iter(seen), &bodies);
    assert_ne!(sites[1].queue("orders")["leader"], "a");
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
