//! The changes that consumers have asked for when they gave messages back to a quorum queue. Each waits here until its
//! message is in memory, and is dead-lettered or written anew.

use std::collections::BTreeMap;

use bytes::Bytes;
use wire::value::Value;

use crate::message::FAILED_COUNT_HEADER;
use crate::message::amqp10::with_annotations;
use crate::queue::paging::QueueStore;
use crate::queue::queue_entry::{QueueEntry, RecordLocation};

/// The annotations to add, by the message's record. Every message of a quorum queue has one.
#[derive(Debug, Default)]
pub struct Amendments(BTreeMap<RecordLocation, Bytes>);

impl Amendments {
    pub fn add(&mut self, entry: &QueueEntry, annotations: Bytes) {
        if let Some(location) = entry.location {
            self.0.insert(location, annotations);
        }
    }

    pub fn has(&self, entry: &QueueEntry) -> bool {
        entry.location.is_some_and(|location| self.0.contains_key(&location))
    }

    #[inline]
    pub fn take(&mut self, entry: &QueueEntry) -> Option<Bytes> {
        if self.0.is_empty() { None } else { self.0.remove(&entry.location?) }
    }

    /// Changes the entry's message, if a change waits for it. A dead letter also takes along the number of its failed
    /// deliveries. The entry keeps the `body_bytes` of its old record.
    pub fn apply(&mut self, entry: &mut QueueEntry, store: &mut QueueStore<'_>) {
        let (Some(annotations), Some(mut message)) = (self.take(entry), entry.message.clone()) else { return };
        if !annotations.is_empty() {
            match with_annotations(&message, &annotations) {
                Some(annotated) => message = annotated,
                None => {
                    tracing::warn!("a message keeps its annotations, because a consumer's would make them too large")
                }
            }
        }
        let failed_here = entry.delivery_count.saturating_sub(entry.release_count);
        if entry.death.is_some() && failed_here > 0 {
            let failed = message.failed_deliveries(false).saturating_add(failed_here);
            message = message.with_header(FAILED_COUNT_HEADER, Value::I64(failed.into()));
        }
        store.storage.memory.remove_resident(entry.weight());
        entry.message = Some(message);
        store.admit(entry);
    }
}
