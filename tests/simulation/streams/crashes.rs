//! Clients of streams on a single node, whose power fails at any step, also during recovery, and whose disk fails syncs.
//!
//! `SPRINGHARE_STREAM_RUNS` sets the number of runs, and `SPRINGHARE_SEED` the first seed.

use super::ledger::{Check, STREAMS, StreamLedger};
use super::stream_user::{StreamUser, declare_streams};
use crate::client::{Client, TIMEOUT_STEPS};
use crate::crashes::setting;
use crate::world::World;

const RESTARTS_PER_RUN: usize = 6;

/// Lets random clients work until the power fails, or the broker is stopped.
fn work(world: &mut World, ledger: &mut StreamLedger) -> Check {
    let mut users = Vec::new();
    for _ in 0..world.random.usize(..250) {
        match (world.random.u8(..100), world.random.usize(..users.len().max(1))) {
            _ if users.is_empty() => users.push(StreamUser::random(ledger, world)),
            (0..6, _) if users.len() < 6 => users.push(StreamUser::random(ledger, world)),
            (6, index) => users[index].hang_up(world),
            (7..10, _) => {
                let fails = world.random.u8(..8) == 0;
                world.fail_syncs(fails);
            }
            (10..35, index) => users[index].act(ledger, world),
            _ => {}
        }
        world.step().unwrap();
        for index in (0..users.len()).rev() {
            if !users[index].read(ledger, world)? {
                users.remove(index);
            }
        }
    }
    world.fail_syncs(false);
    if world.random.u8(..4) == 0 {
        world.stop().unwrap();
    }
    world.cut_power();
    Ok(())
}

fn inspect(stream: usize, world: &mut World, ledger: &mut StreamLedger) -> Check {
    let mut inspector = StreamUser::inspector(stream, ledger, world);
    for _ in 0..TIMEOUT_STEPS {
        world.step().unwrap();
        inspector.read(ledger, world)?;
        if let Some(reading) = inspector.whole_reading() {
            return ledger.check_whole(reading);
        }
    }
    Err(format!("the stream {} cannot be read to its end", STREAMS[stream]))
}

fn world_with_streams(seed: u64) -> World {
    let mut world = World::new(seed);
    world.boot();
    let mut client = Client::connect(&mut world, 0);
    declare_streams(&client, &mut world);
    assert_eq!(STREAMS.map(|_| client.receive(&mut world).unwrap().method().name()), ["QueueDeclareOk"; 2]);
    world
}

/// Returns the number of confirmed messages.
fn run(mut world: World, restarts: usize) -> Result<usize, String> {
    let (world, ledger) = (&mut world, &mut StreamLedger::default());
    for _ in 0..restarts {
        work(world, ledger)?;
        world.boot();
    }
    (0..STREAMS.len()).try_for_each(|stream| inspect(stream, world, ledger))?;
    Ok(ledger.confirmed_count())
}

#[test]
fn no_crash_loses_or_moves_a_message_of_a_stream_that_was_confirmed_or_read() {
    let (first, runs) = (setting("SPRINGHARE_SEED", 1), setting("SPRINGHARE_STREAM_RUNS", 40));
    let mut confirmed = 0;
    for seed in first..first + runs {
        let outcome = std::panic::catch_unwind(|| run(world_with_streams(seed), RESTARTS_PER_RUN))
            .unwrap_or(Err("a panic".into()));
        confirmed += outcome.unwrap_or_else(|fault| panic!("with SPRINGHARE_SEED={seed}: {fault}"));
    }
    println!("{runs} runs, {confirmed} confirmed messages");
    assert!(confirmed as u64 > 100 * (runs - 1), "the clients got too little done");
}

#[test]
fn the_simulation_of_streams_catches_a_removed_sync() {
    let without_syncs = |seed| {
        let mut world = world_with_streams(seed);
        world.pretend_to_sync(true);
        run(world, 1)
    };
    // Some runs fail earlier, because recovery finds the log damaged.
    let mut faults = (1..100).filter_map(|seed| std::panic::catch_unwind(|| without_syncs(seed)).ok()?.err());
    assert!(faults.any(|fault| fault.contains("is lost")));
}
