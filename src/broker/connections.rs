//! The connections of one shard, and which of them need attention in this turn.

use slab::Slab;

use super::operator::Part;
use crate::command::Outbox;
use crate::connection::{Connection, ConnectionFacts};

#[derive(Debug)]
struct Entry {
    connection: Connection,
    is_active: bool,
}

#[derive(Debug, Default)]
pub struct Connections {
    table: Slab<Entry>,
    /// Those that something has happened to since their sockets were last looked after.
    active: Vec<u32>,
}

impl Connections {
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn all(&self, holds: impl Fn(&Connection) -> bool) -> bool {
        self.table.iter().all(|(_, entry)| holds(&entry.connection))
    }

    /// Goes on until it has looked at about `most` connections, channels and consumers.
    pub fn facts(&self, from: usize, most: usize) -> Part<ConnectionFacts> {
        let (mut found, mut seen) = (Vec::new(), 0);
        for slot in from..self.table.capacity() {
            if seen >= most {
                return (found, Some(slot));
            }
            let facts = self.table.get(slot).and_then(|entry| entry.connection.facts());
            seen += 1 + facts.iter().flat_map(|it| &it.channels).map(|it| 1 + it.consumers.len()).sum::<usize>();
            found.extend(facts);
        }
        (found, None)
    }

    pub fn next_slot(&self) -> u32 {
        self.table.vacant_key() as u32
    }

    pub fn insert(&mut self, connection: Connection) {
        let slot = self.table.insert(Entry { connection, is_active: false });
        self.activate(slot as u32);
    }

    pub fn remove(&mut self, slot: u32) -> Connection {
        self.active.retain(|active| *active != slot);
        self.table.remove(slot as usize).connection
    }

    #[inline]
    pub fn activate(&mut self, slot: u32) -> Option<&mut Connection> {
        let entry = self.table.get_mut(slot as usize)?;
        if !entry.is_active {
            entry.is_active = true;
            self.active.push(slot);
        }
        Some(&mut entry.connection)
    }

    /// Calls `visit` for every connection, and activates those that it leaves with something to do.
    pub fn for_each(&mut self, mut visit: impl FnMut(&mut Connection)) {
        for (slot, entry) in &mut self.table {
            let connection = &mut entry.connection;
            visit(connection);
            if !entry.is_active && (!connection.output().is_empty() || connection.can_advance() || connection.is_gone())
            {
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
            connection.can_advance() || connection.held_back_by().is_some_and(|shard| !outbox.is_backed_up(shard))
        })
    }

    /// Lets `tend` look after the socket of each active connection. Those that are gone are dropped afterwards.
    pub fn flush(&mut self, mut tend: impl FnMut(u32, &mut Connection)) {
        self.active.retain(|&slot| {
            let entry = &mut self.table[slot as usize];
            entry.connection.finish_turn();
            tend(slot, &mut entry.connection);
            if entry.connection.is_gone() {
                self.table.remove(slot as usize);
                return false;
            }
            entry.is_active = entry.connection.can_advance() || entry.connection.held_back_by().is_some();
            entry.is_active
        });
    }
}
