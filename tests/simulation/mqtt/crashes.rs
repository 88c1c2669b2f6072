//! The devices on a single node, whose power fails at any step, also during recovery.
//!
//! `SPRINGHARE_MQTT_RUNS` sets the number of runs, and `SPRINGHARE_SEED` the first seed.

use springhare::catalog::QueueKind;
use springhare::id::NodeId;

use super::ledger::Check;
use super::{Fleet, NodeRun, Worlds};
use crate::client::TIMEOUT_STEPS;
use crate::crashes::setting;
use crate::world::World;

const RESTARTS_PER_RUN: usize = 8;

struct SingleNode {
    world: World,
    boot: u64,
}

impl Worlds for SingleNode {
    fn any_run(&mut self) -> Option<NodeRun> {
        Some((NodeId::default(), self.boot))
    }

    fn world_of(&mut self, (_, boot): NodeRun) -> Option<&mut World> {
        (boot == self.boot).then_some(&mut self.world)
    }
}

/// Lets the devices work until the power fails or the broker is stopped, and starts it again.
fn work(node: &mut SingleNode, fleet: &mut Fleet) -> Check {
    for _ in 0..node.world.random.usize(..400) {
        if fleet.ledger.allows_refusals && node.world.random.u8(..30) == 0 {
            let fails = node.world.random.u8(..8) == 0;
            node.world.fail_syncs(fails);
        }
        fleet.act(node);
        node.world.step().unwrap();
        fleet.exchange(node)?;
    }
    node.world.fail_syncs(false);
    if node.world.random.u8(..4) == 0 {
        node.world.stop().unwrap();
    }
    node.world.cut_power();
    node.world.boot();
    node.boot += 1;
    Ok(())
}

fn catch_up(node: &mut SingleNode, fleet: &mut Fleet) -> Check {
    for _ in 0..TIMEOUT_STEPS {
        fleet.catch_up(node);
        node.world.step().unwrap();
        fleet.exchange(node)?;
        if fleet.is_idle() && fleet.ledger.check_nothing_is_lost().is_ok() {
            return Ok(());
        }
    }
    fleet.ledger.check_nothing_is_lost().and(Err("an exchange of packets never ends".into()))
}

/// Returns the number of acknowledged messages. In every fourth run, the disk fails some syncs.
fn run(seed: u64, restarts: usize, pretends_to_sync: bool) -> Result<usize, String> {
    let (node, fleet) =
        (&mut SingleNode { world: World::new(seed), boot: 0 }, &mut Fleet::new(seed, QueueKind::Classic));
    fleet.ledger.allows_refusals = seed.is_multiple_of(4);
    node.world.boot();
    fleet.subscribe(node);
    catch_up(node, fleet)?;
    node.world.pretend_to_sync(pretends_to_sync);
    (0..restarts).try_for_each(|_| work(node, fleet))?;
    catch_up(node, fleet)?;
    fleet.check_retained(&mut node.world).map(|()| fleet.ledger.acknowledged_count())
}

#[test]
fn no_crash_loses_a_message_of_mqtt_or_doubles_one_of_qos_2() {
    let (first, runs) = (setting("SPRINGHARE_SEED", 1), setting("SPRINGHARE_MQTT_RUNS", 30));
    let mut acknowledged = 0;
    for seed in first..first + runs {
        let outcome = std::panic::catch_unwind(|| run(seed, RESTARTS_PER_RUN, false)).unwrap_or(Err("a panic".into()));
        acknowledged += outcome.unwrap_or_else(|fault| panic!("with SPRINGHARE_SEED={seed}: {fault}"));
    }
    println!("{runs} runs, {acknowledged} acknowledged messages");
    assert!(acknowledged as u64 > 50 * (runs - 1), "the devices got too little done");
}

#[test]
fn a_repeated_retained_message_of_qos_1_does_not_outlast_a_later_one_of_qos_2() {
    run(1017, RESTARTS_PER_RUN, false).unwrap();
}

#[test]
fn setting_the_clock_forward_ends_no_session() {
    let (node, fleet) = (&mut SingleNode { world: World::new(1), boot: 0 }, &mut Fleet::new(1, QueueKind::Classic));
    node.world.boot();
    fleet.subscribe(node);
    catch_up(node, fleet).unwrap();
    node.world.stop().unwrap();
    node.world.boot();
    node.boot += 1;
    for shard in &mut node.world.shards {
        shard.broker.wall_clock_was_set(365 * 86_400_000);
    }
    (0..100).for_each(|_| node.world.step().unwrap());
    fleet.reconnect(node);
    assert_eq!(catch_up(node, fleet), Ok(()));
}

#[test]
fn the_simulation_of_mqtt_catches_a_removed_sync() {
    // Some runs fail earlier, because recovery finds the log damaged.
    let mut faults = (1..100).filter_map(|seed| std::panic::catch_unwind(|| run(seed, 1, true)).ok()?.err());
    assert!(faults.any(|fault| fault.contains("is doubled") || fault.contains("is lost")));
}
