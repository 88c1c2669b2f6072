//! The vhosts in which changes have left work to do, and the deleted vhosts that have yet to be taken apart.

use foldhash::HashMap;

use super::{Definition, Effect, Topology, Vhost};
use crate::id::Name;

/// A step removes one binding or queue, or has one exchange follow the policies. So many are taken along with a change,
/// which is all that most need, and so many in each later sweep.
const STEPS_WITH_CHANGE: usize = 64;
const STEPS_PER_SWEEP: usize = 1024;

enum Unswept {
    Vhost(Name),
    DeletedVhost(Box<Topology>),
}

/// A stack, so that what a small change leaves does not wait for a large one.
#[derive(Default)]
pub(super) struct Sweeps(Vec<Unswept>);

impl Sweeps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_deleted_vhost(&self, name: &Name) -> bool {
        self.0.iter().any(|it| matches!(it, Unswept::DeletedVhost(topology) if topology.name() == name))
    }

    pub fn add_deleted_vhost(&mut self, mut topology: Topology) {
        topology.remove_all();
        self.0.push(Unswept::DeletedVhost(topology.into()));
    }

    /// Takes the first steps of what the change with these effects has left to do, and adds their effects.
    pub fn begin(&mut self, vhosts: &mut HashMap<Name, Vhost>, effects: &mut Vec<Effect>) {
        let mut has_left_work = false;
        for name in effects.iter().filter_map(vhost_with_work) {
            has_left_work = true;
            if vhosts.get(name).is_some_and(|vhost| vhost.topology.needs_sweep()) {
                self.0.retain(|it| !matches!(it, Unswept::Vhost(other) if other == name));
                self.0.push(Unswept::Vhost(name.clone()));
            }
        }
        if has_left_work {
            self.run(STEPS_WITH_CHANGE, vhosts, effects);
        }
    }

    pub fn go_on(&mut self, vhosts: &mut HashMap<Name, Vhost>) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.run(STEPS_PER_SWEEP, vhosts, &mut effects);
        effects
    }

    fn run(&mut self, mut steps: usize, vhosts: &mut HashMap<Name, Vhost>, effects: &mut Vec<Effect>) {
        while let Some(unswept) = self.0.last_mut() {
            let topology = match unswept {
                Unswept::Vhost(name) => vhosts.get_mut(name).map(|vhost| &mut vhost.topology),
                Unswept::DeletedVhost(topology) => Some(&mut **topology),
            };
            if let Some(topology) = topology {
                topology.sweep(&mut steps, effects);
                if topology.needs_sweep() {
                    return;
                }
            }
            self.0.pop();
        }
    }
}

/// The vhost in which a change with this effect may have left work to do.
fn vhost_with_work(effect: &Effect) -> Option<&Name> {
    match effect {
        Effect::Removed(Definition::Queue(queue)) | Effect::Hidden(queue) => Some(&queue.definition.vhost),
        Effect::Removed(Definition::Exchange(exchange)) => Some(&exchange.vhost),
        Effect::Removed(Definition::Vhost(vhost)) => Some(&vhost.name),
        Effect::Added(Definition::Policy(policy)) | Effect::Removed(Definition::Policy(policy)) => Some(&policy.vhost),
        _ => None,
    }
}
