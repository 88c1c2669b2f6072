//! Lets two clients write frames by a script, while they hang up or stop reading, time passes and the broker restarts.

use crate::{Choices, InMemoryNode, check_that_nothing_is_left, restart};

/// What one client of some protocol writes after a valid login.
pub trait ClientScript {
    fn connect(node: &mut InMemoryNode, choices: &mut Choices<'_>) -> Self;

    /// The client's index in the node.
    fn client(&self) -> usize;

    /// Takes the next step. `roll` is below 27.
    fn act(&mut self, roll: usize, node: &mut InMemoryNode, choices: &mut Choices<'_>);
}

pub fn run_scripts<S: ClientScript>(bytes: &[u8]) {
    let choices = &mut Choices::new(bytes);
    let shards = 1 + choices.below(2);
    let memory_bytes = choices.pick(&[64 << 20, 4 << 10]);
    let mut node = InMemoryNode::start(Vec::new(), shards, memory_bytes, InMemoryNode::START_MILLIS).unwrap();
    let mut scripts: [Option<S>; 2] = [None, None];
    while !choices.is_exhausted() {
        if choices.below(128) == 127 {
            node = restart(node, choices, memory_bytes);
            scripts = [None, None];
        }
        let script = &mut scripts[choices.pick(&[0, 0, 1])];
        step(&mut node, choices, script);
    }
    check_that_nothing_is_left(node);
}

fn step<S: ClientScript>(node: &mut InMemoryNode, choices: &mut Choices<'_>, slot: &mut Option<S>) {
    if let Some(script) =
        slot.take_if(|it| node.clients[it.client()].was_closed_by_broker || !node.is_connected(it.client()))
    {
        node.clients[script.client()].hangs_up = true;
    }
    let script = slot.get_or_insert_with(|| S::connect(node, choices));
    let client = &mut node.clients[script.client()];
    match choices.below(32) {
        roll @ 0..=26 => script.act(roll, node, choices),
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
