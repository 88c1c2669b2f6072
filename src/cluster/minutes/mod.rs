//! The state machine of the catalog's group: the catalog itself, and how far it has got with each node's proposals.

mod compaction;
mod snapshot_encoder;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use raft::prelude::Entry;

pub use self::compaction::{CatalogCompaction, LEAST_LOG_BYTES};
use self::snapshot_encoder::SnapshotEncoder;
use super::format::{Encodable, FormatError, decode, decode_prefix, encode, encode_into};
use crate::catalog::{Catalog, CatalogSnapshot, Change, FormatLevel, Membership, SnapshotAdditions};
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
    encoder: SnapshotEncoder,
    /// The highest that this node can decode.
    level: FormatLevel,
    latest: BTreeMap<NodeId, Stamp>,
    /// Of the last entry that it has taken.
    pub index: u64,
}

impl Minutes {
    pub fn new(catalog: Catalog, level: FormatLevel) -> Self {
        Self { encoder: SnapshotEncoder::of(&catalog), catalog, level, latest: BTreeMap::new(), index: 0 }
    }

    pub fn membership(&self) -> &Membership {
        self.catalog.membership().expect("a member's catalog has a roster")
    }

    pub fn level(&self) -> FormatLevel {
        self.level
    }

    fn check_level(&self, needed: FormatLevel) -> Result<(), FormatError> {
        if needed <= self.level { Ok(()) } else { Err(FormatError::UnknownLevel(needed)) }
    }

    pub fn latest_of(&self, node: NodeId) -> Stamp {
        self.latest.get(&node).copied().unwrap_or_default()
    }

    /// A proposal counts only as the direct successor of its node's last, so it may be sent any number of times.
    pub fn apply(&mut self, entry: &Entry) -> Result<Option<Decision>, FormatError> {
        if entry.index <= self.index || entry.data.is_empty() {
            return Ok(None);
        }
        let proposal: Proposal = decode(&entry.data)?;
        self.check_level(proposal.level())?;
        self.index = entry.index;
        let decision = self.decide(proposal, entry.term);
        self.check_level(self.membership().level()).map(|()| decision)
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
        Some(match self.catalog.begin(&change).inspect(|(_, effects)| self.encoder.follow(effects)) {
            Ok((outcome, effects)) => Decision {
                node,
                stamp,
                answer: Answer::Changed(outcome),
                change: (!effects.is_empty()).then_some(change),
            },
            Err(refusal) => Decision { node, stamp, answer: Answer::Refused(refusal), change: None },
        })
    }

    /// Goes on with what large deletions have left to do, and returns how many effects that had.
    pub fn sweep(&mut self) -> usize {
        let effects = self.catalog.sweep();
        self.encoder.follow(&effects);
        effects.len()
    }

    /// Has the catalog count its versions from here, as the copies of the shards do after a start.
    pub fn restart_versions(&mut self) {
        self.catalog = self.catalog.duplicate();
        self.encoder = SnapshotEncoder::of(&self.catalog);
    }

    /// Has the encoder begin on what [`Minutes::save`] would return now. The catalog must need no sweep.
    fn begin_snapshot(&mut self, expected_bytes: usize) {
        let image = self.catalog.image_without_bindings();
        let ending = ending(&self.latest, &image.additions);
        self.encoder.begin(image, ending, expected_bytes);
    }

    pub fn save(&self) -> Bytes {
        snapshot(&self.catalog.image(), &self.latest)
    }

    pub fn founding(image: CatalogSnapshot) -> Bytes {
        snapshot(&image, &BTreeMap::new())
    }

    /// Returns the change that does the same to a copy of the catalog.
    pub fn restore(&mut self, index: u64, saved: &[u8]) -> Result<Change, FormatError> {
        let ((mut image, latest), additions): ((CatalogSnapshot, _), _) = decode_prefix(saved)?;
        if !additions.is_empty() {
            // The level comes first, since what follows it may be unknown to this version.
            self.check_level(decode_prefix(additions)?.0)?;
            image.additions = decode(additions)?;
        }
        (self.latest, self.index) = (latest, index);
        let change = Change::Restore(Arc::new(image));
        self.catalog.apply(&change).map_err(|_| FormatError::Invalid("the catalog of a cluster"))?;
        self.encoder = SnapshotEncoder::of(&self.catalog);
        Ok(change)
    }
}

fn snapshot(image: &CatalogSnapshot, latest: &BTreeMap<NodeId, Stamp>) -> Bytes {
    let mut bytes = encode(image);
    bytes.extend(ending(latest, &image.additions));
    bytes.into()
}

/// What follows the image in a snapshot.
fn ending(latest: &BTreeMap<NodeId, Stamp>, additions: &SnapshotAdditions) -> Vec<u8> {
    let mut bytes = encode(latest);
    if additions.level > FormatLevel::FIRST {
        encode_into(additions, &mut bytes);
    }
    bytes
}
