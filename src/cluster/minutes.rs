//! The state machine of the catalog's group: the catalog itself, and how far it has got with each node's proposals.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use raft::prelude::Entry;

use super::format::{FormatError, decode, encode};
use crate::catalog::{Catalog, Change, Image};
use crate::command::Answer;
use crate::id::NodeId;

/// A node numbers its proposals from 1 in each boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub boot: u64,
    pub number: u64,
}

/// What an entry holds.
pub struct Proposal {
    pub node: NodeId,
    pub stamp: Stamp,
    /// What a leader has decided as such counts only in an entry of that term. It may have been deposed unawares.
    pub term: Option<u64>,
    pub change: Change,
}

pub struct Decision {
    pub node: NodeId,
    pub stamp: Stamp,
    pub answer: Answer,
    /// If it has had an effect.
    pub change: Option<Change>,
}

pub struct Minutes {
    pub catalog: Catalog,
    latest: BTreeMap<NodeId, Stamp>,
    /// Of the last entry that it has taken.
    pub index: u64,
}

impl Minutes {
    pub fn new(catalog: Catalog) -> Self {
        Self { catalog, latest: BTreeMap::new(), index: 0 }
    }

    pub fn latest_of(&self, node: NodeId) -> Stamp {
        self.latest.get(&node).copied().unwrap_or_default()
    }

    /// A proposal counts only as the direct successor of its node's last, so it may be sent any number of times.
    pub fn apply(&mut self, entry: &Entry) -> Result<Option<Decision>, FormatError> {
        if entry.index <= self.index || entry.data.is_empty() {
            return Ok(None);
        }
        let proposal = decode(&entry.data)?;
        self.index = entry.index;
        Ok(self.decide(proposal, entry.term))
    }

    fn decide(&mut self, Proposal { node, stamp, term, change }: Proposal, entry_term: u64) -> Option<Decision> {
        let latest = self.latest_of(node);
        let expected = if stamp.boot > latest.boot {
            Stamp { number: 1, ..stamp }
        } else {
            Stamp { number: latest.number + 1, ..latest }
        };
        if stamp != expected {
            return None;
        }
        self.latest.insert(node, stamp);
        if term.is_some_and(|term| term != entry_term) {
            return Some(Decision { node, stamp, answer: Answer::Done, change: None });
        }
        Some(match self.catalog.begin(&change) {
            Ok((outcome, effects)) => Decision {
                node,
                stamp,
                answer: Answer::Changed(outcome),
                change: (!effects.is_empty()).then_some(change),
            },
            Err(refusal) => Decision { node, stamp, answer: Answer::Refused(refusal), change: None },
        })
    }

    pub fn save(&self) -> Bytes {
        encode(&(self.catalog.image(), self.latest.clone())).into()
    }

    pub fn founding(image: Image) -> Bytes {
        encode(&(image, BTreeMap::<NodeId, Stamp>::new())).into()
    }

    /// Returns the change that does the same to a copy of the catalog.
    pub fn restore(&mut self, index: u64, saved: &[u8]) -> Result<Change, FormatError> {
        let image: Image;
        ((image, self.latest), self.index) = (decode(saved)?, index);
        let change = Change::Restore(Arc::new(image));
        self.catalog.apply(&change).map_err(|_| FormatError::Invalid("the catalog of a cluster"))?;
        Ok(change)
    }
}
