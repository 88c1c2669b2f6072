//! Deleting queues, exchanges and whole vhosts, however many bindings they have.
//!
//! A deletion takes effect at once: no name leads to what was deleted, and no message is routed to it. Its bindings are
//! taken out of the routers and freed afterwards, a few in each [`Topology::clean_up`]. Each copy of the catalog does
//! that at its own pace, so the outcome of a change must never depend on how far the cleanup has got.

use std::sync::Arc;

use super::{Hop, ListedQueue, Topology, check_not_default};
use crate::catalog::binding_set::BindingSet;
use crate::catalog::{Binding, Definition, Destination, Effect, PlacedQueue, Resource};
use crate::id::Name;
use crate::refusal::{Refusal, RefusalKind};

/// The items that a task has yet to deal with. Each is freed as it is taken.
type Remaining<T> = Box<dyn Iterator<Item = T> + Send + Sync>;

/// A piece of the cleanup after a deletion. Tasks are kept on a stack, so a small deletion does not wait for a large
/// one.
pub(super) enum CleanupTask {
    /// Removes the bindings from one exchange to one destination, after either end has been deleted.
    Unbind { source: u32, hop: Hop, bindings: Remaining<Arc<Binding>> },
    /// Goes through the destinations of a deleted exchange, and pushes an `Unbind` for each.
    Destinations { source: u32, remaining: Remaining<(Hop, BindingSet)> },
    /// Frees the deleted name for reuse. It is pushed before the deletion's other tasks, so it runs after them.
    Finish(Destination),
    /// Reports the queues of a deleted vhost as removed.
    Queues(Remaining<PlacedQueue>),
    /// Reports the MQTT sessions and retained messages of a deleted vhost as removed.
    Definitions(Remaining<Definition>),
    /// Removes the exchanges of a deleted vhost, starting at the key `from`.
    Exchanges { from: usize },
}

impl Topology {
    pub(in crate::catalog) fn delete_exchange(
        &mut self,
        name: &Name,
        if_unused: bool,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        check_not_default(name)?;
        let resource = Resource { kind: "exchange", name, vhost: &self.name };
        if name.starts_with("amq.") {
            return Err(RefusalKind::AccessRefused.because(format!("deletion of system {resource} not allowed")));
        }
        if if_unused && self.find_exchange(name.as_bytes()).is_some_and(|exchange| exchange.binding_count > 0) {
            return Err(RefusalKind::Conflict.because(format!("{resource} in use")));
        }
        self.remove_exchanges(vec![name.clone()], effects);
        Ok(())
    }

    /// Removes the exchanges, and then every auto-delete exchange that this leaves unused.
    pub(super) fn remove_exchanges(&mut self, mut names: Vec<Name>, effects: &mut Vec<Effect>) {
        while let Some(name) = names.pop() {
            let Some(key) = self.exchange_keys.remove(&name) else { continue };
            self.begin_removal(Destination::Exchange(name));
            let exchange = &mut self.exchanges[key as usize];
            exchange.is_deleted = true;
            if !exchange.definition.name.starts_with("amq.") {
                effects.push(Effect::Removed(Definition::Exchange(exchange.definition.clone())));
            }
            if let Some(queue) = exchange.delay_queue.take() {
                self.queues_by_id.remove(&queue.handle.id);
                effects.push(Effect::Removed(Definition::Queue(queue)));
            }
            let sources = std::mem::take(&mut exchange.sources);
            let destinations = std::mem::take(&mut exchange.outgoing);
            // This task keeps the exchange's key reserved until the tasks above it have removed the key from the
            // routers of other exchanges.
            exchange.open_tasks += 1;
            self.tasks.push(CleanupTask::Destinations { source: key, remaining: Box::new(destinations.into_iter()) });
            names.extend(sources.iter().filter_map(|source| self.detach(source, Hop::Exchange(key))));
        }
    }

    /// Removes the queue with this id. A newer queue with the same name is left alone.
    pub(in crate::catalog) fn remove_queue(&mut self, placed: &PlacedQueue, effects: &mut Vec<Effect>) {
        match self.deleted_queues.remove(&placed.handle.id) {
            Some(hidden) => effects.push(Effect::Removed(Definition::Queue(hidden))),
            None => self.unlist_queue(placed, |queue| Effect::Removed(Definition::Queue(queue)), effects),
        }
    }

    /// Deletes a queue as far as clients can tell, and keeps it under a hidden name.
    pub(in crate::catalog) fn hide_queue(&mut self, placed: &PlacedQueue, effects: &mut Vec<Effect>) {
        let mut hidden = None;
        self.unlist_queue(placed, |queue| Effect::Hidden(hidden.insert(queue).clone()), effects);
        if let Some(queue) = hidden {
            self.deleted_queues.insert(queue.handle.id, queue.hidden());
        }
    }

    /// Frees a queue's name and starts to remove its bindings. `effect` makes the effect that reports this.
    fn unlist_queue(
        &mut self,
        target: &PlacedQueue,
        effect: impl FnOnce(PlacedQueue) -> Effect,
        effects: &mut Vec<Effect>,
    ) {
        let name = &target.definition.name;
        // The queue may be on another shard on the proposer's node, so only the ids are compared.
        if self.find_queue(name.as_bytes()).is_none_or(|queue| queue.handle.id != target.handle.id) {
            return;
        }
        let Some((ListedQueue(queue), sources)) = self.queues.remove_entry(name.as_bytes()) else { return };
        self.queues_by_id.remove(&target.handle.id);
        let hop = Hop::from(queue.handle);
        effects.push(effect(queue));
        if !sources.is_empty() {
            self.begin_removal(Destination::Queue(name.clone()));
            let unused = sources.iter().filter_map(|source| self.detach(source, hop)).collect();
            self.remove_exchanges(unused, effects);
        }
    }

    fn begin_removal(&mut self, name: Destination) {
        self.being_removed.insert(name.clone());
        self.tasks.push(CleanupTask::Finish(name));
    }

    /// Stops routing from `source` to `hop`. Returns the name of `source` if it is an auto-delete exchange with no
    /// binding left.
    fn detach(&mut self, source: u32, hop: Hop) -> Option<Name> {
        let exchange = &mut self.exchanges[source as usize];
        let bindings = exchange.outgoing.remove(&hop)?;
        exchange.binding_count -= bindings.len();
        exchange.deleted_hops.insert(hop);
        let unused = exchange.is_unused_auto_delete().then(|| exchange.definition.name.clone());
        self.unbind_later(source, hop, bindings);
        unused
    }

    fn unbind_later(&mut self, source: u32, hop: Hop, bindings: BindingSet) {
        self.exchanges[source as usize].open_tasks += 1;
        self.tasks.push(CleanupTask::Unbind { source, hop, bindings: Box::new(bindings.into_iter()) });
    }

    /// Starts to take apart a deleted vhost. The cleanup reports all its queues, exchanges and bindings as removed.
    pub(in crate::catalog) fn remove_all(&mut self) {
        let listed = std::mem::take(&mut self.queues);
        let hidden = std::mem::take(&mut self.deleted_queues);
        let queues = listed.into_iter().map(|(queue, _)| queue.0).chain(hidden.into_values());
        self.tasks.extend([CleanupTask::Exchanges { from: 0 }, CleanupTask::Queues(Box::new(queues))]);
        let sessions = std::mem::take(&mut self.mqtt_sessions).into_sessions().map(Definition::MqttSession);
        let retained = std::mem::take(&mut self.retained).into_messages().map(Definition::Retained);
        self.tasks.push(CleanupTask::Definitions(Box::new(sessions.chain(retained))));
        self.stale_alternates_from = None;
    }

    /// Whether bindings of an earlier queue or exchange of this name are still being removed.
    pub(in crate::catalog) fn is_removing(&self, name: &Destination) -> bool {
        self.being_removed.contains(name)
    }

    pub(in crate::catalog) fn needs_cleanup(&self) -> bool {
        !self.tasks.is_empty() || self.stale_alternates_from.is_some()
    }

    /// Runs cleanup tasks until none is left or `steps` has been counted down to zero.
    pub(in crate::catalog) fn clean_up(&mut self, steps: &mut usize, effects: &mut Vec<Effect>) {
        while *steps > 0 && self.needs_cleanup() {
            *steps -= 1;
            match self.tasks.pop() {
                Some(task) => self.take_step(task, effects),
                None => self.refresh_next_alternate(),
            }
        }
    }

    /// Takes one step of a task, and puts the task back unless it is finished.
    fn take_step(&mut self, mut task: CleanupTask, effects: &mut Vec<Effect>) {
        match &mut task {
            &mut CleanupTask::Unbind { source, hop, ref mut bindings } => {
                let exchange = &mut self.exchanges[source as usize];
                let Some(binding) = bindings.next() else {
                    exchange.deleted_hops.remove(&hop);
                    return self.end_task_of(source);
                };
                if !self.lacks_routes {
                    exchange.remove_route(&binding, hop);
                }
                effects.push(Effect::Removed(Definition::Binding(binding)));
            }
            &mut CleanupTask::Destinations { source, ref mut remaining } => {
                let Some((hop, bindings)) = remaining.next() else { return self.end_task_of(source) };
                if let Some(Ok((_, sources))) =
                    bindings.iter().next().map(|binding| self.destination(&binding.destination))
                {
                    sources.remove(source);
                }
                self.tasks.push(task);
                return self.unbind_later(source, hop, bindings);
            }
            CleanupTask::Finish(name) => {
                self.being_removed.remove(name);
                return;
            }
            CleanupTask::Queues(queues) => {
                let Some(queue) = queues.next() else { return };
                self.queues_by_id.remove(&queue.handle.id);
                effects.push(Effect::Removed(Definition::Queue(queue)));
            }
            CleanupTask::Definitions(definitions) => {
                let Some(definition) = definitions.next() else { return };
                effects.push(Effect::Removed(definition));
            }
            &mut CleanupTask::Exchanges { from } => {
                if from < self.exchanges.key_bound() {
                    self.tasks.push(CleanupTask::Exchanges { from: from + 1 });
                    let names = self.exchanges.get(from).map(|exchange| exchange.definition.name.clone());
                    self.remove_exchanges(Vec::from_iter(names), effects);
                }
                return;
            }
        }
        self.tasks.push(task);
    }

    /// Notes that a task of this exchange has finished. A deleted exchange is freed with its last task.
    fn end_task_of(&mut self, key: u32) {
        let exchange = &mut self.exchanges[key as usize];
        exchange.open_tasks -= 1;
        if exchange.is_deleted && exchange.open_tasks == 0 {
            debug_assert!(exchange.deleted_hops.is_empty(), "every unbind task of the exchange has finished");
            self.exchanges.remove(key as usize);
        }
    }
}
