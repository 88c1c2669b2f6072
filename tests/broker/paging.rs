//! What goes to the disk, what comes back from it, and when its room is given back.

use wire::amqp091::Method::*;

use crate::harness::methods::*;
use crate::harness::{Client, Stop, assert_same, eventually, numbered, on_each_broker_with, with_each_stop};

const LITTLE_MEMORY: &[&str] = &["--memory-limit", "64MiB"];
const SMALL_SEGMENTS: &[&str] = &["--segment-size", "64KiB"];

/// Bodies that do not fit into `LITTLE_MEMORY` together.
fn backlog() -> Vec<String> {
    numbered(1200, 64 << 10)
}

/// Every third message is persistent.
fn publish_mixed(client: &mut Client, bodies: &[String]) {
    client.call(durable(declare("q")));
    for batch in bodies.chunks(60) {
        client.confirmed(batch.len(), |client, number| match number % 3 {
            0 => client.publish_persistent("", "q", &batch[number]),
            _ => client.publish("", "q", &batch[number]),
        });
    }
}

#[test]
fn persistent_and_transient_messages_keep_their_order_when_paged_out() {
    let bodies = backlog();
    on_each_broker_with(LITTLE_MEMORY, |broker| {
        let mut client = broker.connect();
        publish_mixed(&mut client, &bodies);
        assert_same(&client.drain("q"), &bodies);
    });
}

#[test]
fn transient_messages_that_were_paged_out_are_gone_after_a_restart() {
    let bodies = backlog();
    let persistent = Vec::from_iter(bodies.iter().step_by(3).cloned());
    with_each_stop(LITTLE_MEMORY, |broker, stop| {
        publish_mixed(&mut broker.connect(), &bodies);
        broker.restart(stop);
        assert_same(&broker.connect().drain("q"), &persistent);
    });
}

#[test]
fn unacked_messages_whose_bodies_have_left_memory_are_requeued_whole() {
    let bodies = backlog();
    on_each_broker_with(LITTLE_MEMORY, |broker| {
        let mut publisher = broker.connect();
        let mut consumer = broker.connect();
        consumer.call(durable(declare("q")));
        consumer.call(consume("q"));
        for batch in bodies.chunks(60) {
            publish_mixed(&mut publisher, batch);
            assert_same(&Vec::from_iter(batch.iter().map(|_| consumer.receive().text())), batch);
        }
        consumer.close();
        assert_same(&publisher.drain("q"), &bodies);
    });
}

#[test]
fn transient_messages_touch_no_disk_while_there_is_memory() {
    on_each_broker_with(SMALL_SEGMENTS, |broker| {
        let mut client = broker.connect();
        client.call(durable(declare("durable")));
        client.call(declare("transient"));
        let body = "fleeting".repeat(100);
        client.confirmed(500, |client, _| client.publish("", "durable", &body));
        client.confirmed(500, |client, _| client.publish_persistent("", "transient", &body));
        client.store("durable", &["lasting"]);
        assert_eq!(broker.data().find_text("lasting").len(), 1);
        assert_eq!(broker.data().find_text("fleeting").len(), 0);
    });
}

#[test]
fn a_body_for_many_queues_is_stored_once_on_each_shard_and_outlives_all_but_the_last() {
    on_each_broker_with(SMALL_SEGMENTS, |broker| {
        let queues = numbered(12, 8);
        let mut client = broker.connect();
        for queue in &queues {
            client.call(durable(declare(queue)));
            client.call(bind(queue, "amq.fanout", ""));
        }
        client.confirmed(1, |client, _| client.publish_persistent("amq.fanout", "", "for everybody"));
        assert_eq!(broker.data().find_text("for everybody").len(), broker.shards());

        for queue in queues[1..].iter() {
            assert_eq!(client.drain(queue), ["for everybody"]);
        }
        client.close();
        broker.restart(Stop::Clean);
        let mut client = broker.connect();
        assert_eq!(client.drain(&queues[0]), ["for everybody"]);
        for queue in queues.iter() {
            assert_eq!(client.depth(queue), 0);
        }
    });
}

#[test]
fn a_few_old_messages_do_not_pin_the_disk() {
    const TRAFFIC_BYTES: usize = 16 << 20;
    let bodies = numbered(TRAFFIC_BYTES / 4096, 4096);
    // One message stays in each segment, so that only compaction can free a segment.
    let old = Vec::from_iter(bodies.iter().step_by(32).cloned());
    on_each_broker_with(&["--segment-size", "256KiB"], |broker| {
        let mut client = broker.connect();
        for batch in bodies.chunks(256) {
            client.store("q", batch);
        }
        assert!(broker.data().occupied_bytes() > TRAFFIC_BYTES as u64);
        client.call(consume("q"));
        let tags = Vec::from_iter(bodies.iter().map(|_| client.receive().delivery().0));
        for tag in tags.into_iter().filter(|tag| tag % 32 != 1) {
            client.send(ack(tag));
        }
        client.call(cancel("q"));
        eventually("the room is given back", || broker.data().occupied_bytes() < TRAFFIC_BYTES as u64 / 3);

        client.close();
        broker.restart(Stop::Clean);
        assert_same(&broker.connect().drain("q"), &old);
    });
}

#[test]
fn purging_or_deleting_a_queue_gives_its_room_back() {
    let bodies = numbered(128, 64 << 10);
    on_each_broker_with(SMALL_SEGMENTS, |broker| {
        let mut client = broker.connect();
        for removal in [purge("q"), delete("q")] {
            client.store("q", &bodies);
            assert!(broker.data().occupied_bytes() > 8 << 20);
            let reply = client.call(removal);
            assert!(matches!(
                reply.method(),
                QueuePurgeOk { message_count: 128 } | QueueDeleteOk { message_count: 128 }
            ));
            eventually("the room is given back", || broker.data().occupied_bytes() < 3 << 20);
        }
    });
}
