//! The files of a log, and all that the broker decodes from them. The input is a list of edits to the log of a broker
//! that has used every feature. Most edits are sealed with a new checksum, so that they get past it.

#![no_main]

mod files;
mod story;

use std::sync::LazyLock;

use files::Files;
use springhare::store::{self, MemoryDisk, ProblemCause};
use springhare_fuzz::{Dice, Rig};
use wire::amqp091::Method::*;
use wire::value::Table;

static LOGS: LazyLock<[Files; 2]> =
    LazyLock::new(|| [story::live().stop(), story::live().kill()].map(|mut disks| Files::read(&mut disks[0])));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let dice = &mut Dice::new(bytes);
    let (mut files, salvages, shards) = (LOGS[dice.below(2)].clone(), dice.flag(), dice.pick(&[1, 1, 1, 2]));
    while !dice.is_used_up() {
        files.edit(dice);
    }
    let mut disk = files.write();
    if salvages {
        let Ok(report) = store::salvage(&mut disk) else {
            let problems = store::verify(&mut disk).unwrap().problems;
            return assert!(problems.iter().any(|problem| matches!(problem.cause, ProblemCause::NewerFormat(_))));
        };
        if !files.is_forged {
            assert_eq!(store::verify(&mut disk).unwrap().problems, [], "after mending {:?}", report.problems);
        }
    }
    use_up(disk, shards);
});

/// If the broker starts at all, it delivers what it has, lets the rest fall due, and stops.
fn use_up(disk: MemoryDisk, shards: usize) {
    let Ok(mut rig) = Rig::start(vec![disk], shards, 64 << 10, Rig::DAWN + 1000) else { return };
    let client = rig.connect();
    rig.clients[client].log_in(Table::EMPTY, 0);
    for (queue, channel) in story::QUEUES.into_iter().zip(1..) {
        let (no_local, no_ack, exclusive, nowait) = Default::default();
        let consume =
            BasicConsume { queue, consumer_tag: "", no_local, no_ack, exclusive, nowait, arguments: Table::EMPTY };
        rig.clients[client].send(channel, consume);
        story::publish(&mut rig.clients[client], channel, "", queue, Default::default());
    }
    for requeue in [true, false] {
        rig.settle();
        for channel in (1..).take(story::QUEUES.len()) {
            rig.clients[client].send(channel, BasicNack { delivery_tag: 0, multiple: true, requeue });
        }
        rig.settle();
        rig.now += 100_000;
    }
    rig.stop();
}
