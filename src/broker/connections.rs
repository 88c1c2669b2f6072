//! The connections of one shard, and which of them need attention in this turn.

use slab::Slab;

use super::connection_budget::ConnectionBudget;
use super::operator::FactsPage;
use crate::client::ClientContext;
use crate::collections::Timers;
use crate::command::Outbox;
use crate::frontend::SocketConnection;
use crate::frontend::{Connection, ConnectionFacts};
use crate::id::{Millis, NEVER};
use crate::limits;

/// A connection in the shard's table.
#[derive(Debug)]
struct ConnectionEntry {
    connection: Connection,
    /// Whether the slot is in [`Connections::active`].
    is_active: bool,
    /// How many consumers of this connection are included in the shard's total.
    consumers: u32,
}

// The allocator's next size has 256 bytes more, which a million connections would notice.
const _: () = assert!(size_of::<ConnectionEntry>() <= 1024);

/// The connections of one shard, by slot. A turn visits only the active ones, so an idle connection costs nothing.
#[derive(Debug)]
pub struct Connections {
    /// The entries are boxed, so that growing the table copies little.
    table: Slab<Box<ConnectionEntry>>,
    /// The slots of the connections that have had input or commands since the last flush, or that can still advance.
    active: Vec<u32>,
    /// The slots of the connections that have asked for a tick at a certain time.
    timers: Timers<u32>,
    budget: ConnectionBudget,
    /// See [`Broker::take_has_evicted`](super::Broker::take_has_evicted).
    pub has_evicted: bool,
    consumers: usize,
    /// The byte credit that a new consumer may get. It shrinks as consumers are added, so that their total grows
    /// slowly.
    share_bytes: usize,
    most_share_bytes: usize,
}

impl Connections {
    /// No consumer gets more than `most_share_bytes` of byte credit.
    pub fn new(budget: ConnectionBudget, most_share_bytes: usize) -> Self {
        let share_bytes = share_bytes(&budget, 0, most_share_bytes);
        let (table, active, timers) = Default::default();
        Self { share_bytes, most_share_bytes, table, active, timers, budget, has_evicted: false, consumers: 0 }
    }

    pub fn set_budget(&mut self, budget_bytes: usize, now: Millis) {
        self.budget.resize(budget_bytes, now);
        self.share_bytes = share_bytes(&self.budget, self.consumers, self.most_share_bytes);
    }

    pub fn held_bytes(&self) -> usize {
        self.budget.total_bytes()
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        let of_timers = Some(self.timers.next_deadline()).filter(|deadline| *deadline != NEVER);
        self.budget.next_deadline().into_iter().chain(of_timers).min()
    }

    /// Gives the connections the ticks that they have asked for.
    pub fn run_timers(&mut self, context: &mut ClientContext<'_>) {
        while let Some(slot) = self.timers.pop_due(context.now) {
            if let Some(connection) = self.activate(slot) {
                connection.tick(context);
            }
        }
    }

    /// While memory is short, closes the connections that have held too much for too long.
    pub fn make_room(&mut self, context: &mut ClientContext<'_>) {
        if self.budget.is_short() {
            for slot in self.budget.review(context.now) {
                if let Some(mut connection) = self.activate(slot).and_then(Connection::on_socket) {
                    connection.evict(context);
                }
                self.has_evicted = true;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn all(&self, predicate: impl Fn(&Connection) -> bool) -> bool {
        self.table.iter().all(|(_, entry)| predicate(&entry.connection))
    }

    /// Describes the connections from the slot `from` on, until about `most` connections, sessions and consumers have
    /// been seen.
    pub fn facts(&self, from: usize, most: usize) -> FactsPage<ConnectionFacts> {
        let mut found = Vec::new();
        let mut seen = 0;
        for slot in from..self.table.capacity() {
            if seen >= most {
                return (found, Some(slot));
            }
            let facts = self.table.get(slot).and_then(|entry| entry.connection.facts());
            seen += 1 + facts
                .iter()
                .flat_map(|facts| &facts.client.sessions)
                .map(|session| 1 + session.consumers.len())
                .sum::<usize>();
            if let Some(facts) = facts {
                found.push(facts);
            }
        }
        (found, None)
    }

    pub fn next_slot(&self) -> u32 {
        self.table.vacant_key() as u32
    }

    pub fn insert(&mut self, connection: Connection) {
        let slot = self.table.insert(ConnectionEntry { connection, is_active: false, consumers: 0 }.into());
        self.activate(slot as u32);
    }

    /// Takes out a connection that has no consumers, so that it can migrate.
    pub fn remove(&mut self, slot: u32, now: Millis) -> Connection {
        self.budget.forget(slot, now);
        self.active.retain(|active| *active != slot);
        let entry = self.table.remove(slot as usize);
        debug_assert_eq!(entry.consumers, 0, "a connection migrates before its first consumer");
        entry.connection
    }

    /// Returns a connection, and makes sure that this turn advances and flushes it.
    #[inline]
    pub fn activate(&mut self, slot: u32) -> Option<&mut Connection> {
        let entry = self.table.get_mut(slot as usize)?;
        if !entry.is_active {
            entry.is_active = true;
            if let Some(mut connection) = entry.connection.on_socket() {
                connection.set_share(self.share_bytes);
            }
            self.active.push(slot);
        }
        Some(&mut entry.connection)
    }

    /// Calls `visit` for every connection, and activates those that it leaves with something to do.
    pub fn for_each(&mut self, mut visit: impl FnMut(&mut Connection)) {
        for (slot, entry) in &mut self.table {
            let connection = &mut entry.connection;
            visit(connection);
            let has_output = connection.on_socket().is_some_and(|mut connection| !connection.output().is_empty());
            if !entry.is_active && (has_output || connection.can_advance() || connection.is_gone()) {
                entry.is_active = true;
                self.active.push(slot as u32);
            }
        }
    }

    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    pub fn nth_active(&mut self, index: usize) -> &mut Connection {
        &mut self.table[self.active[index] as usize].connection
    }

    /// Whether an active connection could go on right now.
    pub fn can_advance(&self, outbox: &Outbox) -> bool {
        self.active.iter().map(|slot| &self.table[*slot as usize].connection).any(|connection| {
            connection.can_advance() || connection.client().held_up_batch().is_some_and(|batch| outbox.has_left(batch))
        })
    }

    /// Calls `service` for the socket of each active connection, and then drops the connections that have ended.
    pub fn flush(&mut self, now: Millis, mut service: impl FnMut(u32, &mut SocketConnection<'_>)) {
        let consumers_before = self.consumers;
        self.active.retain(|&slot| {
            let ConnectionEntry { connection, is_active, consumers } = &mut *self.table[slot as usize];
            connection.finish_turn();
            if let Some(mut connection) = connection.on_socket() {
                service(slot, &mut connection);
            }
            self.consumers -= *consumers as usize;
            *consumers = connection.client().consumers() as u32;
            self.consumers += *consumers as usize;
            if connection.is_gone() {
                self.budget.forget(slot, now);
                self.table.remove(slot as usize);
                return false;
            }
            if let Some(mut connection) = connection.on_socket() {
                self.budget.record(slot, connection.memory(), now);
                connection.set_rationed(self.budget.is_rationed(slot));
            }
            if let Some(deadline) = connection.next_deadline() {
                self.timers.schedule(slot, deadline);
            }
            *is_active = connection.can_advance() || connection.client().held_up_batch().is_some();
            *is_active
        });
        if self.consumers != consumers_before {
            self.share_bytes = share_bytes(&self.budget, self.consumers, self.most_share_bytes);
        }
        while let Some(slot) = self.budget.next_released() {
            let is_rationed = self.budget.is_rationed(slot);
            if let Some(mut connection) = self.activate(slot).and_then(Connection::on_socket) {
                connection.set_rationed(is_rationed);
            }
        }
    }
}

fn share_bytes(budget: &ConnectionBudget, consumers: usize, most: usize) -> usize {
    (budget.budget_bytes() / 8 / (consumers + 1)).clamp(limits::UNCOUNTED_BYTES, most)
}
