//! The connection's state machine, and all that is behind it. The input is a script for three clients with three
//! channels each. Whatever they do, the broker sends valid frames, restarts, and has nothing left at the end.

#![no_main]

mod fields;
mod methods;

use springhare::catalog::Change;
use springhare_fuzz::{Choices, InMemoryNode, check_that_nothing_is_left, restart};
use wire::amqp091::PROTOCOL_HEADER;
use wire::client::amqp091::client_properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let choices = &mut Choices::new(bytes);
    let shards = 1 + choices.below(2);
    let memory_bytes = choices.pick(&[64 << 20, 4 << 10]);
    let mut node = InMemoryNode::start(Vec::new(), shards, memory_bytes, InMemoryNode::START_MILLIS).unwrap();
    let mut client_slots = [None; 3];
    while !choices.is_exhausted() {
        if choices.below(128) == 127 {
            node = restart(node, choices, memory_bytes);
            client_slots = [None; 3];
        }
        step(&mut node, choices, &mut client_slots);
    }
    check_that_nothing_is_left(node);
});

fn step(node: &mut InMemoryNode, choices: &mut Choices<'_>, client_slots: &mut [Option<usize>; 3]) {
    let client_slot = &mut client_slots[choices.pick(&[0, 0, 1, 2])];
    let channel = choices.pick(&[1, 1, 2, 3]);
    if let Some(client) = client_slot.take_if(|it| node.clients[*it].was_closed_by_broker || !node.is_connected(*it)) {
        node.clients[client].hangs_up = true;
    }
    let client = *client_slot.get_or_insert_with(|| connect(node, choices));
    let client = &mut node.clients[client];
    match choices.below(32) {
        0..=9 => methods::publish(client, channel, choices),
        10..=15 => methods::consume(client, channel, choices),
        16..=21 => methods::declare(client, channel, choices),
        22..=24 => methods::change_mode(client, channel, choices),
        25 => methods::delete(client, channel, choices),
        26 => methods::misbehave(client, channel, choices),
        27 if choices.flag() => client.is_not_reading ^= true,
        27 => {
            client.hangs_up = true;
            *client_slot = None;
        }
        28 => operate(node, choices),
        _ => node.now += choices.pick(&[1, 20, 300, 1100, 11_000, 2_000_000]),
    }
    match choices.below(4) {
        0 | 1 => node.settle(),
        2 => _ = node.turn(choices.below(2), choices.pick(&[usize::MAX, 1, 7, 30, 1000])),
        _ => {}
    }
}

fn connect(node: &mut InMemoryNode, choices: &mut Choices<'_>) -> usize {
    let index = node.connect();
    let client = &mut node.clients[index];
    if choices.rarely() {
        client.written.extend(&PROTOCOL_HEADER[..choices.pick(&[8, 4, 0])]);
        methods::send_odd_handshake(client, choices);
    } else {
        let capabilities = ["consumer_cancel_notify", "connection.blocked"];
        let properties = client_properties(capabilities.into_iter().take(choices.pick(&[2, 0])));
        client.log_in(properties.as_table(), choices.pick(&[0, 0, 1, 60]));
    }
    index
}

fn operate(node: &mut InMemoryNode, choices: &mut Choices<'_>) {
    match choices.below(5) {
        0 => node.broker(choices.below(2)).set_disk_is_short(choices.flag()),
        1 => node.propose(Change::Put(fields::policy(choices))),
        2 => node.propose(Change::Remove(fields::policy(choices))),
        3 => node.propose(Change::Put(fields::vhost(choices))),
        _ => {
            let mut operator = node.broker(choices.below(2)).operator();
            if let Some(facts) = operator.connections(0).0.first() {
                operator.close_connection(facts.client.id, "go");
            }
        }
    }
}
