//! Deleting queues, exchanges and whole vhosts, however many bindings they have.
//!
//! A deletion takes effect at once: no name leads to what is deleted, and no message is routed to it. Its bindings are
//! taken out of the routers and freed afterwards, a few in each [`Topology::sweep`]. Each copy of the catalog does that
//! at its own pace, so nothing that a change decides may depend on how far it has got.

use std::sync::Arc;

use super::{Hop, Topology, check_not_default};
use crate::catalog::bindings::Bindings;
use crate::catalog::{Binding, Definition, Destination, Effect, PlacedQueue, Resource};
use crate::id::Name;
use crate::refusal::{Refusal, RefusalKind};

type Rest<T> = Box<dyn Iterator<Item = T> + Send + Sync>;

/// The work that a deletion leaves. It is on a stack, so a small deletion does not wait for a large one.
pub(super) enum Task {
    /// The bindings from one exchange to one destination, of which one is deleted.
    Unbind {
        source: u32,
        hop: Hop,
        bindings: Rest<Arc<Binding>>,
    },
    /// The destinations of a deleted exchange.
    Destinations {
        source: u32,
        rest: Rest<(Hop, Bindings)>,
    },
    /// It lies below the other tasks of a deletion, and so is reached when those are done.
    Finish(Destination),
    /// These two are for a deleted vhost.
    Queues(Rest<PlacedQueue>),
    Exchanges {
        from: usize,
    },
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
            let (sources, destinations) =
                (std::mem::take(&mut exchange.sources), std::mem::take(&mut exchange.outgoing));
            // This task keeps the exchange's key in use until those above it have cleared it from other routers.
            exchange.open_tasks += 1;
            self.tasks.push(Task::Destinations { source: key, rest: Box::new(destinations.into_iter()) });
            names.extend(sources.into_iter().filter_map(|source| self.detach(source, Hop::Exchange(key))));
        }
    }

    /// Leaves a successor of the same name alone.
    pub(in crate::catalog) fn remove_queue(&mut self, placed: &PlacedQueue, effects: &mut Vec<Effect>) {
        match self.deleted_queues.remove(&placed.handle.id) {
            Some(hidden) => effects.push(Effect::Removed(Definition::Queue(hidden))),
            None => self.unlist_queue(placed, |queue| Effect::Removed(Definition::Queue(queue)), effects),
        }
    }

    /// Deletes a queue for all that clients can tell, and keeps it under a hidden name.
    pub(in crate::catalog) fn hide_queue(&mut self, placed: &PlacedQueue, effects: &mut Vec<Effect>) {
        let mut hidden = None;
        self.unlist_queue(placed, |queue| Effect::Hidden(hidden.insert(queue).clone()), effects);
        if let Some(queue) = hidden {
            self.deleted_queues.insert(queue.handle.id, queue.hidden());
        }
    }

    fn unlist_queue(
        &mut self,
        like: &PlacedQueue,
        effect: impl FnOnce(PlacedQueue) -> Effect,
        effects: &mut Vec<Effect>,
    ) {
        let name = &like.definition.name;
        // A proposer on another node has it on another shard, so only the ids are compared.
        let is_meant = self.queues.get(name).is_some_and(|it| it.placed.handle.id == like.handle.id);
        let Some(queue) = is_meant.then(|| self.queues.remove(name)).flatten() else { return };
        self.queues_by_id.remove(&like.handle.id);
        let hop = Hop::Queue(queue.placed.handle);
        effects.push(effect(queue.placed));
        if !queue.sources.is_empty() {
            self.begin_removal(Destination::Queue(name.clone()));
            let unused = queue.sources.into_iter().filter_map(|source| self.detach(source, hop)).collect();
            self.remove_exchanges(unused, effects);
        }
    }

    fn begin_removal(&mut self, name: Destination) {
        self.being_removed.insert(name.clone());
        self.tasks.push(Task::Finish(name));
    }

    /// Has `source` route to `hop` no more. Returns its name if it is an auto-delete exchange with no binding left.
    fn detach(&mut self, source: u32, hop: Hop) -> Option<Name> {
        let exchange = &mut self.exchanges[source as usize];
        let bindings = exchange.outgoing.remove(&hop)?;
        exchange.binding_count -= bindings.len();
        exchange.deleted_hops.insert(hop);
        let unused = exchange.is_unused_auto_delete().then(|| exchange.definition.name.clone());
        self.unbind_later(source, hop, bindings);
        unused
    }

    fn unbind_later(&mut self, source: u32, hop: Hop, bindings: Bindings) {
        self.exchanges[source as usize].open_tasks += 1;
        self.tasks.push(Task::Unbind { source, hop, bindings: Box::new(bindings.into_iter()) });
    }

    /// For a vhost that has been deleted. The sweeps report all its queues, exchanges and bindings as removed.
    pub(in crate::catalog) fn remove_all(&mut self) {
        let (listed, hidden) = (std::mem::take(&mut self.queues), std::mem::take(&mut self.deleted_queues));
        let queues = listed.into_iter().map(|(_, queue)| queue.placed).chain(hidden.into_values());
        self.tasks.extend([Task::Exchanges { from: 0 }, Task::Queues(Box::new(queues))]);
        self.stale_alternates_from = None;
    }

    /// Whether bindings of an earlier queue or exchange of this name are still being removed.
    pub(in crate::catalog) fn is_removing(&self, name: &Destination) -> bool {
        self.being_removed.contains(name)
    }

    pub(in crate::catalog) fn needs_sweep(&self) -> bool {
        !self.tasks.is_empty() || self.stale_alternates_from.is_some()
    }

    /// Does what earlier changes have left to do, as far as `steps` go.
    pub(in crate::catalog) fn sweep(&mut self, steps: &mut usize, effects: &mut Vec<Effect>) {
        while *steps > 0 && self.needs_sweep() {
            *steps -= 1;
            match self.tasks.pop() {
                Some(task) => self.take_step(task, effects),
                None => self.refresh_next_alternate(),
            }
        }
    }

    /// Puts the task back unless it is done.
    fn take_step(&mut self, mut task: Task, effects: &mut Vec<Effect>) {
        match &mut task {
            &mut Task::Unbind { source, hop, ref mut bindings } => {
                let exchange = &mut self.exchanges[source as usize];
                let Some(binding) = bindings.next() else {
                    exchange.deleted_hops.remove(&hop);
                    return self.end_task_of(source);
                };
                exchange.router.unbind(binding.key.as_bytes(), binding.arguments.as_table(), hop);
                effects.push(Effect::Removed(Definition::Binding(binding)));
            }
            &mut Task::Destinations { source, ref mut rest } => {
                let Some((hop, bindings)) = rest.next() else { return self.end_task_of(source) };
                if let Some(Ok((_, sources))) = bindings.iter().next().map(|it| self.destination(&it.destination)) {
                    sources.remove(&source);
                }
                self.tasks.push(task);
                return self.unbind_later(source, hop, bindings);
            }
            Task::Finish(name) => {
                self.being_removed.remove(name);
                return;
            }
            Task::Queues(queues) => {
                let Some(queue) = queues.next() else { return };
                self.queues_by_id.remove(&queue.handle.id);
                effects.push(Effect::Removed(Definition::Queue(queue)));
            }
            &mut Task::Exchanges { from } => {
                if from < self.exchanges.key_bound() {
                    self.tasks.push(Task::Exchanges { from: from + 1 });
                    let names = self.exchanges.get(from).map(|exchange| exchange.definition.name.clone());
                    self.remove_exchanges(Vec::from_iter(names), effects);
                }
                return;
            }
        }
        self.tasks.push(task);
    }

    fn end_task_of(&mut self, key: u32) {
        let exchange = &mut self.exchanges[key as usize];
        exchange.open_tasks -= 1;
        if exchange.is_deleted && exchange.open_tasks == 0 {
            self.exchanges.remove(key as usize);
        }
    }
}
