//! What became of each message, as the clients saw it.

use std::collections::{BTreeMap, BTreeSet};

/// Plain quorum queues, one that passes all its messages on to `landing` as dead letters, and a classic queue.
pub const QUEUES: [&str; 5] = ["orders", "payments", "passage", "landing", "classic"];
/// A delayed exchange, which routes to `landing`.
pub const LATER: &str = "later";

#[derive(Debug)]
struct MessageRecord {
    target: &'static str,
    publisher: usize,
    body_bytes: usize,
    /// Whether the publish was confirmed or nacked, once the publisher has heard.
    is_confirmed: Option<bool>,
    is_acked: bool,
    was_delivered_as_new: bool,
    /// Whether the message may be lost, because the disk of its classic queue has been thrown away.
    may_be_lost: bool,
    /// How often consumers have given the message back with an annotation, which moves it to the front of its queue.
    annotations: i64,
}

/// How much the AMQP 1.0 clients have got done.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amqp10Counts {
    pub accepted: usize,
    pub annotated_deliveries: usize,
}

/// Records every publish, confirm, delivery and ack, and checks that no message is lost, doubled, reordered or
/// invented.
#[derive(Default)]
pub struct MessageLedger {
    records: Vec<MessageRecord>,
    pub confirmed: usize,
    pub amqp10: Amqp10Counts,
}

pub type Check = Result<(), String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PublishOutcome {
    Confirmed,
    Nacked,
}

fn body(id: usize, bytes: usize) -> Vec<u8> {
    id.to_be_bytes().repeat(bytes / 8)
}

/// Whether the messages for `target` are handed from queue to queue, which may double them.
fn is_passed_on(target: &str) -> bool {
    ["passage", LATER].contains(&target)
}

impl MessageLedger {
    /// Returns the new message's id and its body.
    pub fn issue(&mut self, target: &'static str, publisher: usize, body_bytes: usize) -> (usize, Vec<u8>) {
        self.records.push(MessageRecord {
            target,
            publisher,
            body_bytes,
            is_confirmed: None,
            is_acked: false,
            was_delivered_as_new: false,
            may_be_lost: false,
            annotations: 0,
        });
        (self.records.len() - 1, body(self.records.len() - 1, body_bytes))
    }

    pub fn record_outcome(&mut self, id: usize, outcome: PublishOutcome) {
        let is_confirmed = outcome == PublishOutcome::Confirmed;
        self.records[id].is_confirmed = Some(is_confirmed);
        self.confirmed += usize::from(is_confirmed);
    }

    /// Checks a delivery, and returns the id of its message.
    pub fn deliver(&mut self, queue: &str, found: &[u8], redelivered: bool) -> Result<usize, String> {
        let id = usize::from_be_bytes(*found.first_chunk().ok_or("a message was invented")?);
        let record = self
            .records
            .get_mut(id)
            .filter(|record| found == body(id, record.body_bytes))
            .ok_or("a message was invented")?;
        if queue != if is_passed_on(record.target) { "landing" } else { record.target } {
            return Err(format!("message {id} was invented in {queue}: {record:?}"));
        }
        if !redelivered && std::mem::replace(&mut record.was_delivered_as_new, true) && !is_passed_on(record.target) {
            return Err(format!("message {id} was doubled: {record:?}"));
        }
        Ok(id)
    }

    pub fn ack(&mut self, id: usize) {
        self.records[id].is_acked = true;
    }

    /// Returns the mark with which the consumer is to annotate the message.
    pub fn annotate(&mut self, id: usize) -> i64 {
        self.records[id].annotations += 1;
        self.records[id].annotations
    }

    /// Checks the mark of a delivery. An outcome may be lost, so any earlier mark will do, or none.
    pub fn check_mark(&mut self, id: usize, mark: Option<i64>) -> Check {
        self.amqp10.annotated_deliveries += usize::from(mark.is_some());
        match mark {
            Some(mark) if mark > self.records[id].annotations => Err(format!("message {id} has another's annotation")),
            _ => Ok(()),
        }
    }

    pub fn allow_loss_of_classic_queue(&mut self) {
        for record in &mut self.records {
            record.may_be_lost |= record.target == "classic";
        }
    }

    /// Checks the order of the messages that one consumer has taken while nothing went wrong.
    pub fn check_order(&self, drained: &[usize]) -> Check {
        let mut latest = BTreeMap::new();
        let mut moved = BTreeSet::new();
        for (id, record) in
            drained.iter().map(|id| (*id, &self.records[*id])).filter(|(_, record)| !is_passed_on(record.target))
        {
            if record.annotations > 0 {
                if !moved.insert(id) {
                    return Err(format!("message {id} was doubled: {record:?}"));
                }
            } else if let Some(earlier) =
                latest.insert((record.target, record.publisher), id).filter(|earlier| *earlier >= id)
            {
                return Err(format!("message {id} was doubled or came after {earlier}: {record:?}"));
            }
        }
        Ok(())
    }

    pub fn check_nothing_is_lost(&self) -> Check {
        let is_lost =
            |record: &MessageRecord| record.is_confirmed == Some(true) && !record.is_acked && !record.may_be_lost;
        self.records
            .iter()
            .position(is_lost)
            .map_or(Ok(()), |id| Err(format!("confirmed message {id} was lost: {:?}", self.records[id])))
    }
}
