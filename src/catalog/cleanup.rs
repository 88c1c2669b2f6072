//! The cleanup that changes leave behind: the bindings of deleted queues and exchanges, and the contents of deleted
//! vhosts.
//!
//! A client decides how much there is, so the work is done in bounded steps. One step removes one binding or queue, or
//! updates one exchange's alternate exchange after a change of policies.

use super::catalog_copy::Vhosts;

use super::{Definition, Effect, Topology};
use crate::id::Name;

/// The steps that are taken along with a change. Most changes need no more.
const STEPS_WITH_CHANGE: usize = 64;
/// The steps that each later call of [`PendingCleanups::resume`] takes.
const STEPS_PER_CALL: usize = 1024;

/// A vhost that has cleanup left to do.
enum PendingCleanup {
    Vhost(Name),
    DeletedVhost(Box<Topology>),
}

/// The vhosts that have cleanup left to do. It is a stack, so that a small deletion does not wait for a large one.
#[derive(Default)]
pub(super) struct PendingCleanups(Vec<PendingCleanup>);

impl PendingCleanups {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_deleted_vhost(&self, name: &Name) -> bool {
        self.0.iter().any(|it| matches!(it, PendingCleanup::DeletedVhost(topology) if topology.name() == name))
    }

    pub fn add_deleted_vhost(&mut self, mut topology: Topology) {
        topology.remove_all();
        self.0.push(PendingCleanup::DeletedVhost(topology.into()));
    }

    /// Takes the first steps of the cleanup that a change with these `effects` needs, and appends their effects.
    pub fn begin(&mut self, vhosts: &mut Vhosts, effects: &mut Vec<Effect>) {
        let mut has_left_work = false;
        for name in effects.iter().filter_map(vhost_with_work) {
            has_left_work = true;
            if vhosts.get(name).is_some_and(|vhost| vhost.topology.needs_cleanup()) {
                self.0.retain(|it| !matches!(it, PendingCleanup::Vhost(other) if other == name));
                self.0.push(PendingCleanup::Vhost(name.clone()));
            }
        }
        if has_left_work {
            self.run(STEPS_WITH_CHANGE, vhosts, effects);
        }
    }

    /// Takes the next steps, and returns their effects.
    pub fn resume(&mut self, vhosts: &mut Vhosts) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.run(STEPS_PER_CALL, vhosts, &mut effects);
        effects
    }

    fn run(&mut self, mut steps: usize, vhosts: &mut Vhosts, effects: &mut Vec<Effect>) {
        while let Some(pending) = self.0.last_mut() {
            let topology = match pending {
                PendingCleanup::Vhost(name) => vhosts.get_mut(name).map(|vhost| &mut vhost.topology),
                PendingCleanup::DeletedVhost(topology) => Some(&mut **topology),
            };
            if let Some(topology) = topology {
                topology.clean_up(&mut steps, effects);
                if topology.needs_cleanup() {
                    return;
                }
            }
            self.0.pop();
        }
    }
}

/// The vhost in which a change with this effect may have left cleanup to do.
fn vhost_with_work(effect: &Effect) -> Option<&Name> {
    match effect {
        Effect::Removed(Definition::Queue(queue)) | Effect::Hidden(queue) => Some(&queue.definition.vhost),
        Effect::Removed(Definition::Exchange(exchange)) => Some(&exchange.vhost),
        Effect::Removed(Definition::Vhost(vhost)) => Some(&vhost.name),
        Effect::Added(Definition::Policy(policy)) | Effect::Removed(Definition::Policy(policy)) => Some(&policy.vhost),
        _ => None,
    }
}
