//! A stream whose files are torn or damaged.

use wire::stream::OffsetSpecification::{First, Offset};

use super::stream_client::{STREAM_PORT, assert_from};
use crate::harness::{Broker, Stop, eventually, numbered, table};

fn broker_with_small_segments() -> Broker {
    Broker::start(1, &[STREAM_PORT, &["--segment-size", "64KiB"]].concat())
}

#[test]
fn a_torn_tail_is_cut_off_with_its_publishers_sequence() {
    for filler in [0, 0xa5] {
        let mut broker = broker_with_small_segments();
        let mut client = broker.stream_client();
        client.create("s", &[]).publish_to("s", "shop").put(&["first", "second"]);
        client.put(&["half of this is torn off"]);
        broker.stop(Stop::Kill);
        broker.data().corrupt_from("torn off", |rest| rest.fill(filler));

        broker.start_again(1);
        let mut client = broker.stream_client();
        assert_eq!(client.sequence("shop", "s"), 2);
        client.next_id = 3;
        client.publish_to("s", "shop").put(&["third"]);
        broker.stop(Stop::Kill);
        broker.data().assert_intact();
        broker.start_again(1);
        let records = broker.stream_client().subscribe("s", First).read(3);
        assert_from(0, &records, &["first", "second", "third"].map(String::from));
    }
}

#[test]
fn a_damaged_chunk_in_a_sealed_segment_is_logged_and_never_delivered() {
    let mut broker = broker_with_small_segments();
    let bodies = numbered(200, 1000);
    broker.stream_client().create("s", &[]).put_in_chunks(10, &bodies);
    broker.stop(Stop::Clean);
    let file = broker.data().corrupt_from(&bodies[25], |body| body[50] ^= 1);
    let (code, report) = broker.data().verify(&[]);
    assert!(code == 1 && report.contains(&file), "{code}: {report}");

    broker.start_again(1);
    let over_amqp = broker.connect().consume_stream("s", table!("x-stream-offset": "first")).read_stream(190);
    for records in [over_amqp, broker.stream_client().subscribe("s", First).read(190)] {
        assert_from(0, &records[..20], &bodies[..20]);
        assert_from(30, &records[20..], &bodies[30..]);
    }
    eventually("the damage is logged", || {
        broker.log().lines().any(|line| line.contains(&file) && line.contains("offset"))
    });
    for (offset, first) in [(15, 10), (25, 30), (35, 30), (199, 190)] {
        assert_from(first, &broker.stream_client().subscribe("s", Offset(offset)).read(1), &bodies[first..first + 10]);
    }
}
