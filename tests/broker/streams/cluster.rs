//! A stream on three nodes, which come and go.

use std::fs::File;
use std::os::unix::fs::FileExt;

use wire::stream::OffsetSpecification::{First, Offset};

use super::stream_client::{STREAM_PORT, assert_from};
use crate::harness::{ConfiguredServer, DataDirectory, eventually, nodes, numbered, table};

/// Three nodes with the stream `s`, which the first of them leads.
fn cluster_with_stream(config: &str, arguments: &[(&str, &str)]) -> [ConfiguredServer; 3] {
    let mut servers = nodes::planned();
    for server in &mut servers {
        server.flags.extend(STREAM_PORT);
        server.configure(config);
    }
    nodes::start_all(&mut servers);
    servers[0].stream_client().create("s", arguments);
    servers[0].await_replicas("s", "abc");
    assert_eq!(servers[0].queue("s")["leader"], "a");
    servers
}

/// Makes a node the leader of `s`, once all replicas have caught up.
#[track_caller]
fn hand_over(name: &str, node: &ConfiguredServer) {
    eventually(&format!("{name} leads"), || {
        node.await_replicas("s", "abc");
        let leads = node.queue("s")["leader"] == name;
        if !leads {
            _ = node.ctl(&format!("restart_stream s --preferred-leader-node {name}"));
        }
        leads
    });
}

#[test]
fn readers_and_publishers_go_on_without_a_gap_or_a_repeat_when_the_leader_dies() {
    let [mut a, b, c] = cluster_with_stream("", &[]);
    let bodies = numbered(600, 100);
    let [mut publisher, mut reader] = [b.stream_client(), c.stream_client()];
    let mut amqp_reader = b.connect();
    publisher.publish_to("s", "").put_in_chunks(20, &bodies[..200]);
    amqp_reader.consume_stream("s", table!("x-stream-offset": "first"));
    let mut records = reader.subscribe("s", First).read(60);

    let in_flight = bodies[200..400].chunks(10).flat_map(|batch| publisher.send_bodies(batch)).collect();
    publisher.connection.flush().unwrap();
    a.kill();
    publisher.await_confirms(in_flight);
    publisher.put(&bodies[400..]);
    records.extend(reader.read_until(&bodies[599]));
    assert_from(0, &records, &bodies);
    assert_from(0, &amqp_reader.read_stream(600), &bodies);
}

#[test]
fn stored_offsets_and_sequences_survive_the_loss_of_the_leader() {
    let [mut a, b, c] = cluster_with_stream("", &[]);
    let bodies = numbered(20, 100);
    let mut client = a.stream_client();
    client.publish_to("s", "shop").put(&bodies[..10]);
    client.store_offset("billing", "s", 7);
    a.kill();

    let mut client = b.stream_client();
    assert_eq!((client.sequence("shop", "s"), client.stored_offset("billing", "s")), (10, Some(7)));
    client.publish_to("s", "shop").put(&bodies);
    assert_from(0, &c.stream_client().subscribe("s", First).read_until(&bodies[19]), &bodies);
}

#[test]
fn a_replica_that_was_away_catches_up_and_can_lead() {
    let [mut a, b, mut c] =
        cluster_with_stream("", &[("max-length-bytes", "6000000"), ("stream-max-segment-size-bytes", "500000")]);
    let bodies = numbered(402, 25_000);
    let mut client = a.stream_client();
    client.publish_to("s", "shop").put(&bodies[..1]);
    c.kill();
    client.put_in_chunks(10, &bodies[1..401]);
    client.store_offset("billing", "s", 300);
    let first = client.first_offset("s");
    assert!(first > 1, "retention has dropped some of what the replica lacks");

    c.start();
    hand_over("c", &c);
    a.kill();
    let mut client = c.stream_client();
    assert_eq!((client.sequence("shop", "s"), client.stored_offset("billing", "s")), (401, Some(300)));
    assert_eq!(client.first_offset("s"), first);
    assert_from(first, &client.subscribe("s", First).read_until(&bodies[400]), &bodies[first..401]);
    b.stream_client().publish_to("s", "").put(&bodies[401..]);
    assert_from(401, &client.read(1), &bodies[401..]);
}

fn damage(node: &ConfiguredServer, text: &str) {
    for (file, offset) in DataDirectory::new(node.path("springhare-data")).find_text(text) {
        // The broker may have removed the file meanwhile.
        if let Ok(file) = File::options().write(true).open(file) {
            file.write_all_at(b"!", offset as u64 + 5).unwrap();
        }
    }
}

#[test]
fn a_leader_with_a_damaged_chunk_gives_way_and_is_copied_anew() {
    let [mut a, b, _c] = cluster_with_stream("segment_size = 64KiB", &[]);
    let bodies = numbered(200, 1000);
    a.stream_client().publish_to("s", "").put_in_chunks(10, &bodies);
    // After a start, the node has no chunk in its memory.
    a.start();
    hand_over("a", &a);
    damage(&a, &bodies[25]);
    assert_from(0, &b.stream_client().subscribe("s", First).read_until(&bodies[199]), &bodies);
    a.await_log("damaged");

    hand_over("a", &a);
    assert_from(0, &a.stream_client().subscribe("s", First).read_until(&bodies[199]), &bodies);
}

#[test]
fn no_offset_is_given_out_again_by_a_replica_whose_last_chunk_is_damaged() {
    let [mut a, b, c] = cluster_with_stream("segment_size = 64KiB", &[]);
    a.stream_client().publish_to("s", "").put_in_chunks(1, &["first", "the last chunk"].map(String::from));
    // A new leader replays its Raft log. Otherwise the node might do that after its start, and have the chunk in memory.
    for (name, node) in [("b", &b), ("a", &a), ("b", &b)] {
        hand_over(name, node);
    }
    // Other streams fill the segment, and after a start the node does not have it in its memory.
    for other in ["t", "u", "v", "w"] {
        a.stream_client().create(other, &[]).put_in_chunks(10, &numbered(200, 1000));
    }
    a.start();
    hand_over("b", &b);
    damage(&a, "the last chunk");
    eventually("a has refused to lead", || {
        _ = b.ctl("restart_stream s --preferred-leader-node a");
        a.read("stderr").contains("its last chunk is damaged")
    });
    let mut client = c.stream_client();
    client.publish_to("s", "shop").put(&["next"]);
    assert_from(0, &client.subscribe("s", First).read(3), &["first", "the last chunk", "next"].map(String::from));
}

#[test]
fn the_single_active_consumer_stays_the_one_when_the_leader_changes() {
    let [_a, b, c] = cluster_with_stream("", &[]);
    let bodies = numbered(30, 100);
    let [mut publisher, mut active, mut standby] = [b.stream_client(), c.stream_client(), b.stream_client()];
    publisher.publish_to("s", "").put(&bodies[..10]);
    assert_from(0, &active.join("s", "billing").become_active(First).read(10), &bodies[..10]);
    standby.join("s", "billing");

    // The new leader is first reached from its own node, where the standby is.
    hand_over("b", &b);
    publisher.put(&bodies[10..20]);
    assert_from(10, &active.read(10), &bodies[10..20]);
    drop(active);
    publisher.put(&bodies[20..]);
    assert_from(20, &standby.become_active(Offset(20)).read(10), &bodies[20..]);
}
