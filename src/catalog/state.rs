//! The catalog as a whole, and the changes that it takes.

use std::sync::Arc;

use foldhash::HashMap;

use super::placement::Placement;
use super::{Binding, Definition, ExchangeDefinition, PlacedQueue, QueueDefinition, User, Vhost, arguments};
use crate::id::{ConnectionId, Name, QueueHandle};
use crate::protocol::{Refusal, ReplyCode};

#[derive(Clone, Debug)]
pub enum Change {
    DeclareExchange(Arc<ExchangeDefinition>),
    DeleteExchange {
        vhost: Name,
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(Arc<QueueDefinition>),
    /// Proposed only by the queue's own shard, once the queue has ended.
    ForgetQueue(PlacedQueue),
    Bind {
        binding: Arc<Binding>,
        by: Option<ConnectionId>,
    },
    Unbind {
        binding: Arc<Binding>,
        by: Option<ConnectionId>,
    },
}

/// What the proposer of a change learns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    QueueCreated(QueueHandle),
    /// With the refusal, if it differs from the one declared. That holds only if the queue proves to be alive.
    QueueExists(QueueHandle, Option<Refusal>),
}

/// What a change did. One change may do much: a queue takes its bindings along, and those an auto-delete exchange.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Added(Definition),
    Removed(Definition),
}

pub struct Catalog {
    version: u64,
    vhosts: HashMap<Name, Vhost>,
    users: HashMap<Name, User>,
    placement: Placement,
}

impl Catalog {
    /// The catalog of a new broker, with the vhost `/` and the user `guest`.
    pub fn new(shards: usize, next_queue_id: u64) -> Self {
        let (root, guest) = (Name::from("/"), User::guest());
        Self {
            version: 0,
            vhosts: HashMap::from_iter([(root.clone(), Vhost::new(root))]),
            users: HashMap::from_iter([(guest.name.clone(), guest)]),
            placement: Placement::new(shards, next_queue_id),
        }
    }

    /// How many changes have had an effect.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn vhost(&self, name: &str) -> Result<&Vhost, Refusal> {
        self.vhosts.get(name.as_bytes()).ok_or_else(|| no_vhost(name))
    }

    pub fn user(&self, name: &[u8]) -> Option<&User> {
        self.users.get(name)
    }

    pub fn exclusive_queues(&self, owner: ConnectionId) -> impl Iterator<Item = QueueHandle> {
        self.placement.owned_by(owner)
    }

    pub fn apply(&mut self, change: &Change) -> Result<(Outcome, Vec<Effect>), Refusal> {
        let (mut outcome, mut effects) = (Outcome::Done, Vec::new());
        match change {
            Change::DeclareExchange(exchange) => self.declare_exchange(exchange, &mut effects)?,
            Change::DeleteExchange { vhost, name, if_unused } => {
                self.vhost_mut(vhost)?.delete_exchange(name, *if_unused, &mut effects)?;
            }
            Change::DeclareQueue(queue) => outcome = self.declare_queue(queue, &mut effects)?,
            Change::ForgetQueue(queue) => self.vhost_mut(&queue.definition.vhost)?.remove_queue(queue, &mut effects),
            Change::Bind { binding, by } => self.vhost_mut(&binding.vhost)?.bind(binding, *by, &mut effects)?,
            Change::Unbind { binding, by } => self.vhost_mut(&binding.vhost)?.unbind(binding, *by, &mut effects)?,
        }
        for effect in &effects {
            if let Effect::Removed(Definition::Queue(queue)) = effect {
                self.placement.remove(queue);
            }
        }
        self.version += u64::from(!effects.is_empty());
        Ok((outcome, effects))
    }

    /// Puts back what the log has kept. Fails for what a crash has left without its exchange or queue.
    pub fn restore(&mut self, definition: &Definition) -> bool {
        let mut effects = Vec::new();
        let restored = match definition {
            Definition::Exchange(exchange) => {
                self.vhost_mut(&exchange.vhost).and_then(|it| it.declare_exchange(exchange, &mut effects))
            }
            Definition::Queue(queue) => self.add_queue(queue.clone(), &mut effects),
            Definition::Binding(binding) => {
                self.vhost_mut(&binding.vhost).and_then(|it| it.bind(binding, None, &mut effects))
            }
        };
        restored.is_ok() && !effects.is_empty()
    }

    fn declare_exchange(
        &mut self,
        exchange: &Arc<ExchangeDefinition>,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        let mut added = Vec::new();
        self.vhost_mut(&exchange.vhost)?.declare_exchange(exchange, &mut added)?;
        // The queue is logged first, so that no crash leaves the exchange without it.
        if let Some(queue) = exchange.delay_queue().filter(|_| !added.is_empty()) {
            self.add_queue(PlacedQueue { handle: self.placement.choose(&queue), definition: queue.into() }, effects)?;
        }
        effects.extend(added);
        Ok(())
    }

    fn add_queue(&mut self, queue: PlacedQueue, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        self.vhost_mut(&queue.definition.vhost)?.add_queue(queue.clone())?;
        self.placement.add(&queue);
        effects.push(Effect::Added(Definition::Queue(queue)));
        Ok(())
    }

    fn declare_queue(
        &mut self,
        definition: &Arc<QueueDefinition>,
        effects: &mut Vec<Effect>,
    ) -> Result<Outcome, Refusal> {
        if let Some(current) = self.vhost(&definition.vhost)?.find_queue(definition.name.as_bytes()) {
            return Ok(Outcome::QueueExists(current.handle, definition.check_equivalent(&current.definition).err()));
        }
        arguments::check(definition)?;
        let handle = self.placement.choose(definition);
        self.add_queue(PlacedQueue { handle, definition: definition.clone() }, effects)?;
        Ok(Outcome::QueueCreated(handle))
    }

    fn vhost_mut(&mut self, name: &str) -> Result<&mut Vhost, Refusal> {
        self.vhosts.get_mut(name.as_bytes()).ok_or_else(|| no_vhost(name))
    }
}

fn no_vhost(name: &str) -> Refusal {
    ReplyCode::NotAllowed.because(format!("vhost {name} not found"))
}
