//! What a stream keeps when its broker stops or is killed.

use wire::stream::OffsetSpecification::{First, Last, Next, Offset, Timestamp};
use wire::stream::ServerCommand;

use super::stream_client::{STREAM_PORT, assert_from, bodies_of};
use crate::harness::{Broker, Stop, assert_same, numbered, on_each_broker_with, sleep_millis, table, with_each_stop};

#[test]
fn every_confirmed_message_keeps_its_offset_and_the_next_one_follows() {
    with_each_stop(STREAM_PORT, |broker, stop| {
        let bodies = numbered(600, 100);
        broker.stream_client().create("s", &[]).put_in_chunks(100, &bodies[..500]);
        broker.restart(stop);
        let mut client = broker.stream_client();
        client.publish_to("s", "").put(&bodies[500..]);
        assert_from(0, &client.subscribe("s", First).read(600), &bodies);
        assert_from(
            250,
            &broker.connect().consume_stream("s", table!("x-stream-offset": 250)).read_stream(350),
            &bodies[250..],
        );
    });
}

#[test]
fn a_publisher_that_sends_all_again_after_a_kill_in_mid_flow_stores_each_message_once() {
    on_each_broker_with(STREAM_PORT, |broker| {
        let bodies = numbered(2000, 100);
        let mut client = broker.stream_client();
        client.create("s", &[]).publish_to("s", "shop");
        for batch in bodies.chunks(10) {
            client.send_bodies(batch);
        }
        let reply = client.connection.receive().unwrap();
        let ServerCommand::PublishConfirm { publishing_ids, .. } = reply.command() else { panic!("{reply:?}") };
        broker.restart(Stop::Kill);

        let mut client = broker.stream_client();
        assert!(client.sequence("shop", "s") >= publishing_ids.iter().max().unwrap());
        client.publish_to("s", "shop").put(&bodies);
        client.put(&["end"]);
        assert_from(0, &client.subscribe("s", First).read_until("end"), &[bodies, vec!["end".into()]].concat());
    });
}

#[test]
fn stored_offsets_and_sequences_survive() {
    with_each_stop(STREAM_PORT, |broker, stop| {
        let mut client = broker.stream_client();
        client.create("s", &[]).publish_to("s", "shop").put(&["a", "b", "c"]);
        client.store_offset("billing", "s", 2);
        client.store_offset("billing", "s", 1);
        client.store_offset("audit", "s", 0);
        broker.restart(stop);
        let mut client = broker.stream_client();
        assert_eq!(["billing", "audit", "shop"].map(|name| client.stored_offset(name, "s")), [Some(1), Some(0), None]);
        assert_eq!(["shop", "billing"].map(|name| client.sequence(name, "s")), [3, 0]);
    });
}

#[test]
fn streams_move_to_another_number_of_shards_with_all_that_they_keep() {
    let mut broker = Broker::start(1, STREAM_PORT);
    let streams = ["s0", "s1", "s2", "s3"];
    let bodies = numbered(120, 100);
    for stream in streams {
        broker.stream_client().create(stream, &[("stream-max-segment-size-bytes", "1000")]);
    }
    for (end, stop, shards) in [(40, Stop::Kill, 4), (80, Stop::Clean, 3), (120, Stop::Kill, 1)] {
        for stream in streams {
            let mut client = broker.stream_client();
            client.next_id = end as u64 - 39;
            client.publish_to(stream, "shop").put_in_chunks(20, &bodies[end - 40..end]);
            client.store_offset("billing", stream, end as u64 - 1);
        }
        broker.stop(stop);
        broker.start_again(shards);
        for stream in streams {
            let mut client = broker.stream_client();
            assert_eq!(client.sequence("shop", stream), end as u64);
            assert_eq!(client.stored_offset("billing", stream), Some(end as u64 - 1));
            assert_from(0, &client.subscribe(stream, First).read(end), &bodies[..end]);
            let mut client = broker.connect();
            assert_from(
                35,
                &client.consume_stream(stream, table!("x-stream-offset": 35)).read_stream(1),
                &bodies[35..36],
            );
        }
    }
}

#[test]
fn a_reader_starts_at_any_offset_or_time_in_a_stream_of_many_chunks() {
    on_each_broker_with(&[STREAM_PORT, &["--segment-size", "64KiB"]].concat(), |broker| {
        let bodies = numbered(300, 500);
        let mut writer = broker.stream_client();
        writer.create("s", &[("stream-max-segment-size-bytes", "20000")]);
        for chunk in bodies.chunks(3) {
            writer.put(chunk);
            sleep_millis(2);
        }
        writer.subscribe("s", First);
        let headers = Vec::from_iter((0..100).map(|_| writer.next_chunk().0));
        broker.restart(Stop::Kill);

        let start = |offset| broker.stream_client().subscribe("s", offset).next_chunk().0;
        for header in headers.iter().step_by(7).chain(headers.last()) {
            assert_eq!(start(Offset(header.first_offset)), *header);
            assert_eq!(start(Offset(header.end_offset() - 1)), *header);
            for time in [header.timestamp - 1, header.timestamp] {
                let expected = headers.iter().find(|header| header.timestamp >= time).unwrap();
                assert_eq!(start(Timestamp(time as i64)), *expected);
            }
        }
        assert_eq!([start(Timestamp(0)), start(Last)], [headers[0], headers[99]]);

        let mut waiting = [Next, Offset(300), Timestamp(headers[99].timestamp as i64 + 1)].map(|offset| {
            let mut client = broker.stream_client();
            client.subscribe("s", offset);
            client
        });
        broker.stream_client().publish_to("s", "").put(&["new"]);
        for client in &mut waiting {
            assert_same(&bodies_of(&client.read(1)), &["new".into()]);
        }
    });
}
