//! Fuzzes the files of a log, and all that the broker decodes from them. The input is a list of edits to the log of a
//! broker that has used every feature. Most edits get a new checksum, so that they pass the checksum test.

#![no_main]

mod files;
mod sample_broker;

use std::sync::LazyLock;

use files::LogFiles;
use springhare::store::{self, MemoryDisk, ProblemCause};
use springhare_fuzz::{Choices, InMemoryNode};
use wire::amqp091::Method::*;
use wire::value::Table;

static LOGS: LazyLock<[LogFiles; 2]> = LazyLock::new(|| {
    [sample_broker::run().stop(), sample_broker::run().kill()].map(|mut disks| LogFiles::read(&mut disks[0]))
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let choices = &mut Choices::new(bytes);
    let mut files = LOGS[choices.below(2)].clone();
    let salvages = choices.flag();
    let shards = choices.pick(&[1, 1, 1, 2]);
    while !choices.is_exhausted() {
        files.edit(choices);
    }
    let mut disk = files.write();
    if salvages {
        let Ok(report) = store::salvage(&mut disk) else {
            let problems = store::verify(&mut disk).unwrap().problems;
            return assert!(problems.iter().any(|problem| matches!(problem.cause, ProblemCause::NewerFormat(_))));
        };
        if !files.has_new_checksum {
            assert_eq!(store::verify(&mut disk).unwrap().problems, [], "after mending {:?}", report.problems);
        }
    }
    start_and_drain(disk, shards);
});

/// If the broker starts at all, it delivers what it has, lets the rest fall due, and stops.
fn start_and_drain(disk: MemoryDisk, shards: usize) {
    let Ok(mut node) = InMemoryNode::start(vec![disk], shards, 64 << 10, InMemoryNode::START_MILLIS + 1000) else {
        return;
    };
    let client = node.connect();
    node.clients[client].log_in(Table::EMPTY, 0);
    for (queue, channel) in sample_broker::QUEUES.into_iter().zip(1..) {
        let no_local = false;
        let no_ack = false;
        let exclusive = false;
        let nowait = false;
        let consume =
            BasicConsume { queue, consumer_tag: "", no_local, no_ack, exclusive, nowait, arguments: Table::EMPTY };
        node.clients[client].send(channel, consume);
        sample_broker::publish(&mut node.clients[client], channel, "", queue, Default::default());
    }
    // One consumer reads the records of every chunk, and the other has to seek.
    for (channel, offset) in [(7, 0), (8, 7)] {
        node.clients[client].read_stream(channel, sample_broker::STREAM, offset);
    }
    sample_broker::publish(&mut node.clients[client], 7, "", sample_broker::STREAM, Default::default());
    for requeue in [true, false] {
        node.settle();
        for channel in (1..).take(sample_broker::QUEUES.len()) {
            node.clients[client].send(channel, BasicNack { delivery_tag: 0, multiple: true, requeue });
        }
        node.settle();
        node.now += 100_000;
    }
    node.stop();
}
