//! Retention by size and by age, which needs no publish to run.

use serde_json::json;
use wire::stream::OffsetSpecification::{First, Offset};

use super::stream_client::{STREAM_PORT, assert_from};
use crate::harness::{Broker, Stop, eventually, numbered, on_each_broker_with};

/// With bodies of 1,000 bytes, each chunk of five is a segment.
const SEGMENT_SIZE: (&str, &str) = ("stream-max-segment-size-bytes", "5100");

fn fill(broker: &Broker, limit: Option<(&str, &str)>) -> Vec<String> {
    let bodies = numbered(50, 1000);
    let arguments = Vec::from_iter(limit.into_iter().chain([SEGMENT_SIZE]));
    broker.stream_client().create("s", &arguments).put_in_chunks(5, &bodies);
    bodies
}

/// Waits until the stream begins at this offset, and reads the rest of it.
#[track_caller]
fn assert_begins_at(first: usize, broker: &Broker, bodies: &[String]) {
    let mut client = broker.stream_client();
    eventually(&format!("the stream begins at {first}"), || client.first_offset("s") == first);
    for offset in [First, Offset(1)] {
        let records = broker.stream_client().subscribe("s", offset).read_until(bodies.last().unwrap());
        assert_from(first, &records, &bodies[first..]);
    }
}

#[test]
fn the_oldest_segments_go_when_the_stream_is_too_large_and_stay_gone() {
    on_each_broker_with(STREAM_PORT, |broker| {
        let mut bodies = fill(broker, Some(("max-length-bytes", "17000")));
        assert_begins_at(35, broker, &bodies);
        broker.restart(Stop::Kill);
        assert_begins_at(35, broker, &bodies);

        bodies = numbered(55, 1000);
        broker.stream_client().publish_to("s", "").put(&bodies[50..]);
        assert_begins_at(40, broker, &bodies);
    });
}

#[test]
fn a_policy_shortens_a_stream_to_which_nothing_is_published() {
    on_each_broker_with(STREAM_PORT, |broker| {
        let bodies = fill(broker, None);
        let policy = json!({ "pattern": "^s$", "apply-to": "streams", "definition": { "max-length-bytes": 12_000 } });
        broker.api().put("policies/%2F/short", policy);
        assert_begins_at(40, broker, &bodies);
    });
}

#[test]
fn all_segments_but_the_last_go_with_age_while_nothing_is_published() {
    on_each_broker_with(STREAM_PORT, |broker| assert_begins_at(45, broker, &fill(broker, Some(("max-age", "1s")))));
}

#[test]
fn segments_go_with_age_after_a_restart_and_the_offsets_go_on() {
    on_each_broker_with(STREAM_PORT, |broker| {
        let bodies = fill(broker, Some(("max-age", "2s")));
        broker.restart(Stop::Kill);
        assert_begins_at(45, broker, &bodies);
        broker.restart(Stop::Clean);
        let mut client = broker.stream_client();
        client.publish_to("s", "").put(&["next"]);
        assert_eq!(client.subscribe("s", Offset(50)).read(1), [(50, "next".into())]);
    });
}

#[test]
fn retention_frees_the_disk_and_a_slow_reader_goes_on_at_the_oldest_message_that_is_left() {
    let broker = Broker::start(1, &[STREAM_PORT, &["--segment-size", "256KiB"]].concat());
    let bodies = numbered(160, 50_000);
    let mut writer = broker.stream_client();
    writer
        .create("s", &[("max-length-bytes", "400000"), ("stream-max-segment-size-bytes", "110000")])
        .put(&bodies[..2]);
    let mut reader = broker.stream_client();
    assert_from(0, &reader.subscribe_with("s", First, 1, &[]).read(2), &bodies[..2]);
    writer.put_in_chunks(2, &bodies[2..]);
    eventually("the disk is freed", || broker.data().occupied_bytes() < 2_000_000);
    eventually("retention is done", || writer.first_offset("s") > 150);

    // The reader's next credit is sent only now.
    let first = writer.first_offset("s");
    assert_from(first, &reader.read_until(&bodies[159]), &bodies[first..]);
}
