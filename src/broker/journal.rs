//! The journal: the part of a single node's catalog that survives a restart, kept as a lane in the first shard's log.
//!
//! Each definition is one record, which is settled when the definition is removed. So the log's compaction keeps the
//! journal short, and recovery reads only what exists. A record is a field table, which leaves room for more fields.

use wire::value::{Table, TableBuf, Value};

use crate::catalog::{Catalog, Definition, Destination, Effect};
use crate::collections::GradualMap;
use crate::store::{LaneEntry, LaneId, Record, RecordNote, Store};

/// The lane of the definitions. Queue ids start at 1, so no queue has the owner 0.
pub const DEFINITIONS: LaneId = LaneId { owner: 0, lane: 0 };
/// The lane whose last record is the [`Layout`].
pub const LAYOUT: LaneId = LaneId { owner: 0, lane: 2 };

/// What recovery must know about the data directory as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// How many logs the directory had at the last start.
    pub logs: usize,
    /// A number above the id of every durable queue that has ever existed.
    pub next_queue_id: u64,
}

impl Layout {
    pub fn decode(record: &Record) -> Option<Self> {
        let table = Table::decode(&record.payload).ok()?;
        let number = |name| table.get(name)?.as_integer();
        Some(Self { logs: number("logs")? as usize, next_queue_id: number("next_queue_id")? as u64 })
    }
}

/// Logs the effects of catalog changes, and knows the record number of each stored definition.
#[derive(Debug, Default)]
pub struct Journal {
    seqs: GradualMap<Definition, u64>,
    layout: Layout,
}

impl Journal {
    /// Notes that `definition` is already stored as the record `seq`.
    pub fn adopt(&mut self, definition: Definition, seq: u64) {
        self.seqs.insert(definition, seq);
    }

    pub fn set_layout(&mut self, layout: Layout, store: &mut Store) {
        self.layout = layout;
        let fields = [("logs", layout.logs as i64), ("next_queue_id", layout.next_queue_id as i64)];
        let seq = append(LAYOUT, &fields.into_iter().map(|(name, number)| (name, Value::I64(number))).collect(), store);
        store.settle(LAYOUT, 0..seq, 0);
    }

    /// Logs the effects that a change had on `catalog`. Returns whether anything was logged, in which case the change
    /// must wait for a sync.
    pub fn record(&mut self, effects: Vec<Effect>, catalog: &Catalog, store: &mut Store) -> bool {
        let mut logged = false;
        for effect in effects {
            match effect {
                Effect::Added(definition) if outlives_restart(&definition, catalog) => {
                    if let Definition::Queue(queue) = &definition {
                        self.set_layout(Layout { next_queue_id: queue.handle.id.0 + 1, ..self.layout }, store);
                    }
                    let seq = Self::write(&definition, store);
                    self.adopt(definition, seq);
                    logged = true;
                }
                Effect::Added(_) | Effect::PlacementChanged(_) | Effect::WillIsDue(_) => {}
                Effect::Hidden(queue) => {
                    let hidden = Definition::Queue(queue.hidden());
                    let Some(old) = self.seqs.remove(&Definition::Queue(queue)) else { continue };
                    let seq = store.atomically(|store| {
                        Self::erase(old, store);
                        Self::write(&hidden, store)
                    });
                    self.adopt(hidden, seq);
                    logged = true;
                }
                Effect::Removed(definition) => {
                    if let Some(seq) = self.seqs.remove(&definition) {
                        Self::erase(seq, store);
                        logged = true;
                    }
                }
            }
        }
        logged
    }

    /// Appends a definition, and returns its record number.
    pub fn write(definition: &Definition, store: &mut Store) -> u64 {
        append(DEFINITIONS, &definition.encode(), store)
    }

    pub fn erase(seq: u64, store: &mut Store) {
        store.settle(DEFINITIONS, seq..seq + 1, 0);
    }
}

fn append(lane_id: LaneId, table: &TableBuf, store: &mut Store) -> u64 {
    let seq = store.reserve(lane_id);
    store.append(&[LaneEntry { lane_id, seq, weight: 0, note: RecordNote::new() }], &[table.as_table().as_bytes()]);
    seq
}

/// Whether a definition belongs in the journal. As in RabbitMQ 4, exchanges survive whether they are durable or not.
pub fn outlives_restart(definition: &Definition, catalog: &Catalog) -> bool {
    match definition {
        Definition::Queue(queue) => queue.definition.durable,
        Definition::Binding(binding) => match &binding.destination {
            Destination::Exchange(_) => true,
            Destination::Queue(name) => catalog
                .topology(&binding.vhost)
                .and_then(|vhost| vhost.queue(name))
                .is_ok_and(|queue| queue.definition.durable),
        },
        Definition::MqttSession(session) => session.is_stored,
        _ => true,
    }
}
