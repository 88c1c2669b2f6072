//! The connection's state machine, and all that is behind it. The input is a script for three clients with three
//! channels each. Whatever they do, the broker sends valid frames, restarts, and has nothing left at the end.

#![no_main]

mod fields;
mod methods;

use springhare::catalog::{Change, Definition};
use springhare::client::Quota;
use springhare::store;
use springhare_fuzz::{Dice, Rig};
use wire::amqp091::PROTOCOL_HEADER;
use wire::client::amqp091::client_properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let dice = &mut Dice::new(bytes);
    let (shards, memory_bytes) = (1 + dice.below(2), dice.pick(&[64 << 20, 4 << 10]));
    let mut rig = Rig::start(Vec::new(), shards, memory_bytes, Rig::DAWN).unwrap();
    let mut seats = [None; 3];
    while !dice.is_used_up() {
        if dice.below(128) == 127 {
            (rig, seats) = (restart(rig, dice, memory_bytes), [None; 3]);
        }
        step(&mut rig, dice, &mut seats);
    }
    check_that_nothing_is_left(rig);
});

fn step(rig: &mut Rig, dice: &mut Dice<'_>, seats: &mut [Option<usize>; 3]) {
    let (seat, channel) = (&mut seats[dice.pick(&[0, 0, 1, 2])], dice.pick(&[1, 1, 2, 3]));
    if let Some(client) = seat.take_if(|it| rig.clients[*it].was_told_to_go || !rig.is_connected(*it)) {
        rig.clients[client].hangs_up = true;
    }
    let client = *seat.get_or_insert_with(|| connect(rig, dice));
    let client = &mut rig.clients[client];
    match dice.below(32) {
        0..=9 => methods::publish(client, channel, dice),
        10..=15 => methods::consume(client, channel, dice),
        16..=21 => methods::declare(client, channel, dice),
        22..=24 => methods::change_mode(client, channel, dice),
        25 => methods::delete(client, channel, dice),
        26 => methods::misbehave(client, channel, dice),
        27 if dice.flag() => client.is_deaf ^= true,
        27 => (client.hangs_up, *seat) = (true, None),
        28 => operate(rig, dice),
        _ => rig.now += dice.pick(&[1, 20, 300, 1100, 11_000, 2_000_000]),
    }
    match dice.below(4) {
        0 | 1 => rig.settle(),
        2 => _ = rig.turn(dice.below(2), dice.pick(&[usize::MAX, 1, 7, 30, 1000])),
        _ => {}
    }
}

fn connect(rig: &mut Rig, dice: &mut Dice<'_>) -> usize {
    let index = rig.connect();
    let client = &mut rig.clients[index];
    if dice.rarely() {
        client.written.extend(&PROTOCOL_HEADER[..dice.pick(&[8, 4, 0])]);
        methods::shake_hands_oddly(client, dice);
    } else {
        let capabilities = ["consumer_cancel_notify", "connection.blocked"];
        let properties = client_properties(capabilities.into_iter().take(dice.pick(&[2, 0])));
        client.log_in(properties.as_table(), dice.pick(&[0, 0, 1, 60]));
    }
    index
}

fn operate(rig: &mut Rig, dice: &mut Dice<'_>) {
    match dice.below(5) {
        0 => rig.broker(dice.below(2)).set_disk_is_short(dice.flag()),
        1 => rig.propose(Change::Put(fields::policy(dice))),
        2 => rig.propose(Change::Remove(fields::policy(dice))),
        3 => rig.propose(Change::Put(fields::vhost(dice))),
        _ => {
            let mut operator = rig.broker(dice.below(2)).operator();
            operator
                .connections(0)
                .0
                .first()
                .into_iter()
                .for_each(|facts| operator.close_connection(facts.client.id, "go"));
        }
    }
}

fn restart(rig: Rig, dice: &mut Dice<'_>, memory_bytes: usize) -> Rig {
    let now = rig.now + dice.pick(&[0, 5000]);
    let mut disks = if dice.flag() { rig.stop() } else { rig.kill() };
    for disk in &mut disks {
        assert_eq!(store::verify(disk).unwrap().problems, []);
    }
    Rig::start(disks, 1 + dice.below(2), memory_bytes, now).unwrap()
}

fn check_that_nothing_is_left(mut rig: Rig) {
    rig.brokers().for_each(|broker| broker.set_disk_is_short(false));
    rig.hang_up_all();
    for quota in [Quota::VhostConnections, Quota::UserConnections, Quota::UserSessions] {
        let churn = rig.settings.quotas.churn(quota);
        assert_eq!(churn.opened, churn.closed, "{quota:?}");
    }
    rig.wait_until("no queue has a trace of a client", |rig| {
        rig.queues().iter().all(|it| it.consumers == 0 && it.unacked.count == 0 && it.placed.definition.owner.is_none())
    });
    rig.propose(Change::Remove(Definition::defaults().remove(0)));
    rig.wait_until("the vhost's queues are gone", |rig| rig.queues().is_empty());
    rig.wait_until("no memory is in use", |rig| rig.brokers().all(|broker| broker.memory().is_empty()));
    rig.wait_until("the logs have no message", |rig| {
        rig.brokers().all(|broker| broker.store().streams().all(|(stream, _)| stream.owner == 0))
    });
}
