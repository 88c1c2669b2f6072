//! A connection of the stream protocol after a valid login, and all that is behind it. The input is a script for two
//! clients, and consumers of AMQP 0-9-1 read the records of the chunks that they publish. Whatever they do, the broker
//! sends valid frames and chunks, restarts, and has nothing left at the end.

#![no_main]

mod script;

use script::{STREAMS, Script};
use springhare_fuzz::{Choices, InMemoryNode, check_that_nothing_is_left, restart};
use wire::value::Table;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let choices = &mut Choices::new(bytes);
    let shards = 1 + choices.below(2);
    let memory_bytes = choices.pick(&[64 << 20, 4 << 10]);
    let mut node = InMemoryNode::start(Vec::new(), shards, memory_bytes, InMemoryNode::START_MILLIS).unwrap();
    let mut scripts = [None, None];
    while !choices.is_exhausted() {
        if choices.below(128) == 127 {
            node = restart(node, choices, memory_bytes);
            scripts = [None, None];
        }
        let script = &mut scripts[choices.pick(&[0, 0, 1])];
        step(&mut node, choices, script);
    }
    check_that_nothing_is_left(node);
});

fn step(node: &mut InMemoryNode, choices: &mut Choices<'_>, slot: &mut Option<Script>) {
    if let Some(script) =
        slot.take_if(|it| node.clients[it.client].was_closed_by_broker || !node.is_connected(it.client))
    {
        node.clients[script.client].hangs_up = true;
    }
    let script = slot.get_or_insert_with(|| Script::connect(node, choices));
    let client = &mut node.clients[script.client];
    match choices.below(32) {
        0..=25 => {
            let frames = script.next_frames(&mut client.stream.as_mut().unwrap().consumer_updates, choices);
            client.written.extend(frames);
        }
        26 => {
            let reader = node.connect();
            node.clients[reader].log_in(Table::EMPTY, 0);
            node.clients[reader].read_stream(1, STREAMS[0], choices.pick(&[0, 1, 3]));
        }
        27 => client.is_not_reading ^= true,
        28 => {
            client.hangs_up = true;
            *slot = None;
        }
        29 => node.broker(choices.below(2)).set_disk_is_short(choices.flag()),
        _ => node.now += choices.pick(&[1, 20, 300, 1100, 11_000, 2_000_000]),
    }
    match choices.below(4) {
        0 | 1 => node.settle(),
        2 => _ = node.turn(choices.below(2), choices.pick(&[usize::MAX, 1, 7, 30, 1000])),
        _ => {}
    }
}
