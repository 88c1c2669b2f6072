//! What became of each message, as the clients saw it.

use std::collections::BTreeMap;

/// Plain quorum queues, one that passes all its messages on to `landing` as dead letters, and a classic queue.
pub const QUEUES: [&str; 5] = ["orders", "payments", "passage", "landing", "classic"];
/// A delayed exchange, which routes to `landing`.
pub const LATER: &str = "later";

#[derive(Debug)]
struct Fate {
    target: &'static str,
    publisher: usize,
    body_bytes: usize,
    verdict: Option<bool>,
    is_acked: bool,
    was_delivered_as_new: bool,
    /// The disk of its classic queue has been thrown away.
    is_excused: bool,
}

#[derive(Default)]
pub struct Ledger {
    fates: Vec<Fate>,
    pub confirmed: usize,
}

pub type Check = Result<(), String>;

fn body(id: usize, bytes: usize) -> Vec<u8> {
    id.to_be_bytes().repeat(bytes / 8)
}

/// These are handed from queue to queue, which may double them.
fn is_passed_on(target: &str) -> bool {
    ["passage", LATER].contains(&target)
}

impl Ledger {
    /// Returns the new message's id and its body.
    pub fn issue(&mut self, target: &'static str, publisher: usize, body_bytes: usize) -> (usize, Vec<u8>) {
        let (verdict, is_acked, was_delivered_as_new, is_excused) = Default::default();
        self.fates.push(Fate { target, publisher, body_bytes, verdict, is_acked, was_delivered_as_new, is_excused });
        (self.fates.len() - 1, body(self.fates.len() - 1, body_bytes))
    }

    pub fn judge(&mut self, id: usize, is_confirmed: bool) {
        self.fates[id].verdict = Some(is_confirmed);
        self.confirmed += usize::from(is_confirmed);
    }

    /// Returns the message's id.
    pub fn deliver(&mut self, queue: &str, found: &[u8], redelivered: bool) -> Result<usize, String> {
        let id = usize::from_be_bytes(*found.first_chunk().ok_or("a message was invented")?);
        let fate =
            self.fates.get_mut(id).filter(|fate| found == body(id, fate.body_bytes)).ok_or("a message was invented")?;
        if queue != if is_passed_on(fate.target) { "landing" } else { fate.target } {
            return Err(format!("message {id} was invented in {queue}: {fate:?}"));
        }
        if !redelivered && std::mem::replace(&mut fate.was_delivered_as_new, true) && !is_passed_on(fate.target) {
            return Err(format!("message {id} was doubled: {fate:?}"));
        }
        Ok(id)
    }

    pub fn ack(&mut self, id: usize) {
        self.fates[id].is_acked = true;
    }

    pub fn excuse_classic(&mut self) {
        self.fates.iter_mut().for_each(|fate| fate.is_excused |= fate.target == "classic");
    }

    /// For what one consumer has taken from a queue while nothing went wrong.
    pub fn check_order(&self, drained: &[usize]) -> Check {
        let mut latest = BTreeMap::new();
        for (id, fate) in drained.iter().map(|id| (*id, &self.fates[*id])).filter(|(_, it)| !is_passed_on(it.target)) {
            if let Some(earlier) = latest.insert((fate.target, fate.publisher), id).filter(|earlier| *earlier >= id) {
                return Err(format!("message {id} was doubled or came after {earlier}: {fate:?}"));
            }
        }
        Ok(())
    }

    pub fn check_nothing_is_lost(&self) -> Check {
        let is_lost = |fate: &Fate| fate.verdict == Some(true) && !fate.is_acked && !fate.is_excused;
        self.fates
            .iter()
            .position(is_lost)
            .map_or(Ok(()), |id| Err(format!("confirmed message {id} was lost: {:?}", self.fates[id])))
    }
}
