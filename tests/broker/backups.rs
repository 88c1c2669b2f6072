//! The ways to back up and restore that `docs/backup.md` describes.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::methods::*;
use crate::harness::{Broker, Stop, assert_same, copy_directory, eventually, numbered, on_each_broker_with, table};

const SMALL_SEGMENTS: &[&str] = &["--segment-size", "64KiB"];
const QUEUES: [&str; 4] = ["a", "b", "c", "d"];

#[test]
fn a_copy_of_a_stopped_broker_is_restored_exactly_with_any_number_of_shards() {
    on_each_broker_with(SMALL_SEGMENTS, |broker| {
        let mut client = broker.connect();
        let bodies = numbered(200, 1000);
        let directory = TempDir::new().unwrap();
        for queue in QUEUES {
            client.store(queue, &bodies);
            client.settle_next(queue, ack);
        }
        client.close();
        broker.api().add_user("ann", "management");
        let definitions = broker.api().get("definitions");
        let backup = directory.path().join("backup");
        broker.stop(Stop::Clean);
        copy_directory(broker.data().path(), &backup);

        for shards in [1, 3] {
            let restored = Broker::restore(&backup, shards, &[]);
            assert_eq!(restored.api().get("definitions"), definitions);
            let mut client = restored.connect_as("ann", "/").unwrap();
            for queue in QUEUES.iter() {
                assert_same(&client.drain(queue), &bodies[1..]);
            }
        }
    });
}

#[test]
fn a_snapshot_of_a_busy_broker_has_all_that_was_confirmed_before_it() {
    on_each_broker_with(SMALL_SEGMENTS, |broker| {
        let mut client = broker.connect();
        let bodies = numbered(20_000, 200);
        let directory = TempDir::new().unwrap();
        for queue in QUEUES.iter() {
            client.create(queue, table!());
        }
        let confirmed = AtomicUsize::new(0);
        let is_done = AtomicBool::new(false);
        let snapshots = thread::scope(|scope| {
            scope.spawn(|| {
                for batch in bodies.chunks(20).take_while(|_| !is_done.load(SeqCst)) {
                    for queue in QUEUES.iter() {
                        client.put(queue, persistent(), batch);
                    }
                    // Discarded messages cause segments to be compacted and removed meanwhile.
                    client.store("passing", &numbered(20, 2000));
                    client.call(purge("passing"));
                    confirmed.fetch_add(batch.len(), SeqCst);
                }
            });
            let snapshots = [100, 200, 300].map(|count| {
                eventually("more is confirmed", || confirmed.load(SeqCst) >= count);
                let snapshot = directory.path().join(count.to_string());
                let count = confirmed.load(SeqCst);
                broker.while_frozen(|| copy_directory(broker.data().path(), &snapshot));
                (snapshot, count)
            });
            is_done.store(true, SeqCst);
            snapshots
        });

        for ((snapshot, count), shards) in snapshots.into_iter().zip([1, 2, 4]) {
            let mut restored = Broker::restore(&snapshot, shards, &[]);
            for found in QUEUES.map(|queue| restored.connect().drain(queue)) {
                // The queue holds a prefix of `bodies` that includes at least the `count` confirmed messages.
                assert_same(&found, &bodies[..found.len().max(count)]);
            }
            restored.stop(Stop::Clean);
            restored.data().assert_intact();
        }
    });
}

#[test]
fn exported_definitions_give_a_new_broker_everything_but_the_messages() {
    let broker = Broker::start(2, &[]);
    let directory = TempDir::new().unwrap();
    broker.connect().store("orders", &["not exported"]);
    broker.api().add_user("ann", "management");
    broker.api().put("policies/%2F/cap", json!({ "pattern": "", "definition": { "max-length": 7 } }));
    let file = directory.path().join("definitions.json");
    let mut ctl = Command::new(env!("CARGO_BIN_EXE_springhare"));
    ctl.args(["ctl", "-q", "--url", &format!("http://{}", broker.http_address()), "export_definitions"]).arg(&file);
    assert!(ctl.status().unwrap().success());

    let restored = Broker::start(3, &["--definitions", file.to_str().unwrap()]);
    assert_eq!(restored.api().get("definitions"), broker.api().get("definitions"));
    assert_eq!(restored.connect_as("ann", "/").unwrap().depth("orders"), 0);
}
