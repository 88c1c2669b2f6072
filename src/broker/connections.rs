//! The connections of one shard, and which of them need attention in this turn.

use slab::Slab;

use super::holdings::Holdings;
use super::operator::FactsPage;
use crate::client::ClientContext;
use crate::command::Outbox;
use crate::frontend::SocketConnection;
use crate::frontend::{Connection, ConnectionFacts};
use crate::id::Millis;
use crate::limits;

#[derive(Debug)]
struct Entry {
    connection: Connection,
    is_active: bool,
    /// As many as are counted for it in the shard's sum.
    consumers: usize,
}

#[derive(Debug)]
pub struct Connections {
    table: Slab<Entry>,
    /// Those that something has happened to since their sockets were last looked after.
    active: Vec<u32>,
    holdings: Holdings,
    consumers: usize,
    /// What a consumer may be sent ahead of its socket. It shrinks as consumers come, so that their sum grows slowly.
    share_bytes: usize,
}

impl Connections {
    pub fn new(holdings: Holdings) -> Self {
        let (table, active, consumers) = Default::default();
        Self { share_bytes: share_bytes(&holdings, consumers), table, active, holdings, consumers }
    }

    pub fn held_bytes(&self) -> usize {
        self.holdings.total_bytes()
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.holdings.next_deadline()
    }

    /// Closes those that hold too much for too long.
    pub fn make_room(&mut self, context: &mut ClientContext<'_>) {
        if self.holdings.is_short() {
            for slot in self.holdings.review(context.now) {
                if let Some(mut connection) = self.activate(slot).and_then(Connection::on_socket) {
                    connection.evict(context);
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn all(&self, holds: impl Fn(&Connection) -> bool) -> bool {
        self.table.iter().all(|(_, entry)| holds(&entry.connection))
    }

    /// Goes on until it has looked at about `most` connections, channels and consumers.
    pub fn facts(&self, from: usize, most: usize) -> FactsPage<ConnectionFacts> {
        let (mut found, mut seen) = (Vec::new(), 0);
        for slot in from..self.table.capacity() {
            if seen >= most {
                return (found, Some(slot));
            }
            let facts = self.table.get(slot).and_then(|entry| entry.connection.facts());
            seen += 1 + facts.iter().flat_map(|it| &it.client.sessions).map(|it| 1 + it.consumers.len()).sum::<usize>();
            found.extend(facts);
        }
        (found, None)
    }

    pub fn next_slot(&self) -> u32 {
        self.table.vacant_key() as u32
    }

    pub fn insert(&mut self, connection: Connection) {
        let slot = self.table.insert(Entry { connection, is_active: false, consumers: 0 });
        self.activate(slot as u32);
    }

    /// For one that has no consumers.
    pub fn remove(&mut self, slot: u32, now: Millis) -> Connection {
        self.holdings.forget(slot, now);
        self.active.retain(|active| *active != slot);
        self.table.remove(slot as usize).connection
    }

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
            connection.can_advance() || connection.client().full_ring().is_some_and(|shard| !outbox.is_backed_up(shard))
        })
    }

    /// Lets `tend` look after the socket of each active connection. Those that are gone are dropped afterwards.
    pub fn flush(&mut self, now: Millis, mut tend: impl FnMut(u32, &mut SocketConnection<'_>)) {
        let consumers_before = self.consumers;
        self.active.retain(|&slot| {
            let Entry { connection, is_active, consumers } = &mut self.table[slot as usize];
            connection.finish_turn();
            if let Some(mut connection) = connection.on_socket() {
                tend(slot, &mut connection);
            }
            self.consumers -= *consumers;
            *consumers = connection.client().consumers();
            self.consumers += *consumers;
            if connection.is_gone() {
                self.holdings.forget(slot, now);
                self.table.remove(slot as usize);
                return false;
            }
            if let Some(mut connection) = connection.on_socket() {
                self.holdings.note(slot, connection.memory(), now);
                connection.set_rationed(self.holdings.is_rationed(slot));
            }
            *is_active = connection.can_advance() || connection.client().full_ring().is_some();
            *is_active
        });
        if self.consumers != consumers_before {
            self.share_bytes = share_bytes(&self.holdings, self.consumers);
        }
        while let Some(slot) = self.holdings.next_released() {
            let is_rationed = self.holdings.is_rationed(slot);
            if let Some(mut connection) = self.activate(slot).and_then(Connection::on_socket) {
                connection.set_rationed(is_rationed);
            }
        }
    }
}

fn share_bytes(holdings: &Holdings, consumers: usize) -> usize {
    (holdings.budget_bytes() / 8 / (consumers + 1)).clamp(limits::UNCOUNTED_BYTES, limits::CONSUMER_CREDIT_BYTES)
}
