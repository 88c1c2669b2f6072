//! What backups keep of streams, and what `verify` says of them.

use wire::stream::{ChunkHeader, Entry, OffsetSpecification, PublishWriter};

use super::*;
use crate::streams::stream_client::{ID, Records, STREAM_PORT, StreamClient, assert_from, message};

const CHUNKS: u64 = 40;

fn body_of(offset: u64) -> String {
    format!("<{offset:06}>{}", ".".repeat(1000))
}

/// Each message is a chunk, and every tenth has the filter value `red`. Retention drops the oldest.
fn fill_stream(client: &mut StreamClient) {
    let arguments = [("max-length-bytes", "30000"), ("stream-max-segment-size-bytes", "5000")];
    client.create("s", &arguments).publish_to("s", "writer");
    for offset in 0..CHUNKS {
        let (out, id) = (client.connection.output(), offset + 100);
        let filter_value = (offset % 10 == 9).then_some("red");
        PublishWriter::with_filter_values(out, ID).add(
            out,
            id,
            filter_value,
            Entry::Message(&message(body_of(offset))),
        );
        client.await_confirms([id].into());
    }
    client.store_offset("reader", "s", 17);
    eventually("retention has caught up", || client.first_offset("s") == 15);
}

fn chunks_in(mut client: StreamClient) -> Vec<(ChunkHeader, Records)> {
    let first = client.first_offset("s") as u64;
    client.subscribe("s", OffsetSpecification::First);
    (first..CHUNKS).map(|_| client.next_chunk()).collect()
}

fn restored_with_stream_port(scratch: &Scratch) -> Broker {
    scratch.restore().unwrap();
    Broker::restore(&scratch.path("data"), 2, STREAM_PORT)
}

fn assert_restored_whole(scratch: &Scratch, chunks: &[(ChunkHeader, Records)]) {
    let broker = restored_with_stream_port(scratch);
    assert_eq!(chunks_in(broker.stream_client()), chunks);
    let red = broker.stream_client().subscribe_with("s", OffsetSpecification::First, 9, &[("filter.0", "red")]).read(3);
    assert_eq!(red, [19, 29, 39].map(|offset| (offset, body_of(offset))));

    let mut client = broker.stream_client();
    assert_eq!((client.stored_offset("reader", "s"), client.sequence("writer", "s")), (Some(17), 139));
    client.next_id = 139;
    client.publish_to("s", "writer").put(&["duplicate", "new"]);
    assert_from(40, &client.subscribe("s", OffsetSpecification::Offset(40)).read(1), &["new".into()]);
}

#[test]
fn a_backup_and_a_dump_keep_the_chunks_offsets_and_sequences_of_a_stream() {
    with_each_stop(STREAM_PORT, |broker, stop| {
        fill_stream(&mut broker.stream_client());
        let (chunks, backup, dump) = (chunks_in(broker.stream_client()), Scratch::new(), Scratch::new());
        let report = backup.back_up(&url_of(broker)).unwrap();
        assert!(report.ends_with("messages: 25\n"), "{report}");
        assert_eq!(backup.run(&["restore", "--check", "backup"]).unwrap(), report);
        broker.stop(stop);
        dump.dump(broker.data().path()).unwrap();
        for scratch in [backup, dump] {
            assert_restored_whole(&scratch, &chunks);
        }
    });
}

#[test]
fn a_backup_of_a_cluster_and_a_dump_of_a_member_keep_a_stream() {
    let mut servers = nodes::planned();
    for server in &mut servers {
        server.flags.extend(STREAM_PORT);
    }
    nodes::start_all(&mut servers);
    let [mut a, mut b, mut c] = servers;
    a.stream_client().create("empty", &[]);
    fill_stream(&mut a.stream_client());
    a.await_replicas("s", "abc");
    let (chunks, backup, dump) = (chunks_in(b.stream_client()), Scratch::new(), Scratch::new());
    backup.back_up(&url_of_server(&c)).unwrap();
    // Without c, this needs b, which then has all that came before it.
    c.kill();
    a.stream_client().store_offset("another reader", "s", 1);
    b.kill();
    a.kill();
    dump.dump(&b.path("springhare-data")).unwrap();
    let (status, report) = DataDirectory::new(b.path("springhare-data")).verify(&[]);
    assert!(status == 0 && report.contains("messages: 25, from offset 15 to 39; stored offsets: 2;"), "{report}");
    for scratch in [backup, dump] {
        assert_restored_whole(&scratch, &chunks);
    }
}

#[test]
fn a_damaged_chunk_is_named_by_its_offsets_and_moves_no_other() {
    let mut broker = Broker::start(1, &[STREAM_PORT, &["--segment-size", "64KiB"]].concat());
    let bodies = numbered(200, 1000);
    broker.stream_client().create("s", &[]).put_in_chunks(5, &bodies);
    broker.stop(Stop::Clean);
    broker.data().corrupt_from("<000007>", |bytes| bytes[20] ^= 1);

    let (status, report) = broker.data().verify(&[]);
    let line = "stream 's' in vhost '/': messages: 195, from offset 0 to 199, without 5 to 9;";
    assert!(status == 1 && report.contains(line), "{report}");
    let scratch = Scratch::new();
    let error_line = scratch.dump(broker.data().path()).unwrap_err();
    assert!(error_line.contains("missing: 1 of the records of stream 's' in vhost '/'"), "{error_line}");
    let records =
        restored_with_stream_port(&scratch).stream_client().subscribe("s", OffsetSpecification::First).read(195);
    assert_from(0, &records[..5], &bodies[..5]);
    assert_from(10, &records[5..], &bodies[10..]);

    let (status, report) = broker.data().verify(&["--salvage"]);
    assert!(status == 0 && report.contains(line), "{report}");
    broker.data().assert_intact();
}
