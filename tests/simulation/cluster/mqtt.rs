//! The MQTT devices in a simulated cluster. Their sessions have quorum queues.

use springhare::catalog::{FormatLevel, QueueKind};

use super::message_ledger::Check;
use super::nodes::Nodes;
use super::run::Run;
use crate::crashes::setting;
use crate::mqtt::{Fleet, NodeRun, Worlds};
use crate::world::World;

impl Worlds for Nodes {
    fn any_run(&mut self) -> Option<NodeRun> {
        self.any(|node| node.is_ready).map(|id| (id, self.node(id).boot()))
    }

    fn world_of(&mut self, (id, boot): NodeRun) -> Option<&mut World> {
        self.all.get_mut(&id).filter(|node| node.is_running() && node.boot() == boot).map(|node| &mut node.world)
    }
}

impl Run {
    fn with_fleet<T>(&mut self, action: impl FnOnce(&mut Fleet, &mut Nodes) -> T) -> T {
        action(self.fleet.as_mut().unwrap(), &mut self.nodes)
    }

    fn let_devices_catch_up(&mut self) -> Check {
        let caught_up = self.wait_until("the devices catch up", |run| {
            run.with_fleet(|fleet, nodes| {
                fleet.catch_up(nodes);
                fleet.is_idle() && fleet.ledger.check_nothing_is_lost().is_ok()
            })
        });
        self.with_fleet(|fleet, _| fleet.ledger.check_nothing_is_lost()).and(caught_up)
    }
}

/// Returns the number of acknowledged messages.
fn simulate(seed: u64) -> Result<usize, String> {
    let mut run = Run::of_level(seed, if seed.is_multiple_of(3) { 5 } else { 3 }, FormatLevel::LATEST)?;
    run.fleet = Some(Fleet::new(seed, QueueKind::Quorum));
    run.with_fleet(Fleet::subscribe);
    run.let_devices_catch_up()?;
    run.round()?;
    run.round()?;
    run.with_fleet(Fleet::reconnect);
    run.let_devices_catch_up()?;
    run.with_fleet(|fleet, nodes| nodes.all.values_mut().try_for_each(|node| fleet.check_retained(&mut node.world)))?;
    run.with_fleet(Fleet::end_sessions);
    run.finish()?;
    Ok(run.with_fleet(|fleet, _| fleet.ledger.acknowledged_count()))
}

#[test]
fn a_cluster_loses_no_message_of_mqtt_and_doubles_none_of_qos_2() {
    let (first, runs) = (setting("SPRINGHARE_SEED", 1), setting("SPRINGHARE_MQTT_RUNS", 6));
    let mut acknowledged = 0;
    for seed in first..first + runs {
        let outcome = std::panic::catch_unwind(|| simulate(seed)).unwrap_or(Err("a panic".into()));
        acknowledged += outcome.unwrap_or_else(|fault| panic!("with SPRINGHARE_SEED={seed}: {fault}"));
    }
    println!("{runs} runs, {acknowledged} acknowledged messages");
    assert!(acknowledged as u64 > 20 * (runs - 1), "the devices got too little done");
}
