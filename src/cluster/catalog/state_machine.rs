//! The state machine of the catalog's Raft group: the catalog itself, and the last applied proposal of each node.
//!
//! Every member that applies the same entries has the same catalog, and a proposal takes effect at most once.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use raft::prelude::Entry;

use super::snapshot_encoder::{EncodedSnapshot, SnapshotEncoder};
use crate::catalog::{Catalog, CatalogSnapshot, Change, FormatLevel, Membership, SnapshotAdditions};
use crate::cluster::encoding::{Encodable, FormatError, decode, decode_prefix, encode, encode_into};
use crate::command::Answer;
use crate::id::NodeId;

/// Identifies a proposal among those of its node, which numbers them from 1 in each boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProposalId {
    pub boot: u64,
    pub number: u64,
}

/// What an entry of the catalog's Raft log holds.
pub struct Proposal {
    pub node: NodeId,
    pub id: ProposalId,
    /// Set for a change that a leader has decided on as the leader. Such a change counts only in an entry of this term,
    /// since the proposer may have been deposed without knowing.
    pub term: Option<u64>,
    pub change: Change,
}

/// The result of applying a [`Proposal`].
pub struct ProposalOutcome {
    pub node: NodeId,
    pub id: ProposalId,
    pub answer: Answer,
    /// The change to broadcast, or `None` if the proposal changed nothing.
    pub change: Option<Change>,
}

/// Applies the entries of the catalog's Raft log, and takes and restores snapshots of the result.
pub struct CatalogStateMachine {
    pub catalog: Catalog,
    encoder: SnapshotEncoder,
    /// The highest format level that this node can decode.
    level: FormatLevel,
    /// The last applied proposal of each node.
    latest: BTreeMap<NodeId, ProposalId>,
    /// The index of the last applied proposal, or of the snapshot if none has followed it.
    pub index: u64,
}

impl CatalogStateMachine {
    pub fn new(catalog: Catalog, level: FormatLevel) -> Self {
        Self { encoder: SnapshotEncoder::of(&catalog), catalog, level, latest: BTreeMap::new(), index: 0 }
    }

    pub fn membership(&self) -> &Membership {
        self.catalog.membership().expect("a member's catalog has a membership")
    }

    pub fn level(&self) -> FormatLevel {
        self.level
    }

    fn check_level(&self, needed: FormatLevel) -> Result<(), FormatError> {
        if needed <= self.level { Ok(()) } else { Err(FormatError::UnknownLevel(needed)) }
    }

    pub fn latest_of(&self, node: NodeId) -> ProposalId {
        self.latest.get(&node).copied().unwrap_or_default()
    }

    /// Applies an entry. A proposal counts only as the direct successor of its node's last, so a node may send it any
    /// number of times.
    pub fn apply(&mut self, entry: &Entry) -> Result<Option<ProposalOutcome>, FormatError> {
        if entry.index <= self.index || entry.data.is_empty() {
            return Ok(None);
        }
        let proposal: Proposal = decode(&entry.data)?;
        self.check_level(proposal.level())?;
        self.index = entry.index;
        let decision = self.decide(proposal, entry.term);
        self.check_level(self.membership().level()).map(|()| decision)
    }

    fn decide(&mut self, Proposal { node, id, term, change }: Proposal, entry_term: u64) -> Option<ProposalOutcome> {
        let latest = self.latest_of(node);
        let expected = if id.boot > latest.boot {
            ProposalId { number: 1, ..id }
        } else {
            ProposalId { number: latest.number + 1, ..latest }
        };
        if id != expected {
            return None;
        }
        self.latest.insert(node, id);
        if term.is_some_and(|term| term != entry_term) {
            return Some(ProposalOutcome { node, id, answer: Answer::Done, change: None });
        }
        Some(match self.catalog.begin(&change) {
            Ok((outcome, effects)) => {
                self.encoder.follow(&effects);
                let change = (!effects.is_empty()).then_some(change);
                ProposalOutcome { node, id, answer: Answer::Changed(outcome), change }
            }
            Err(refusal) => ProposalOutcome { node, id, answer: Answer::Refused(refusal), change: None },
        })
    }

    /// Goes on with what large deletions have left to do, and returns how many effects that had.
    pub fn sweep(&mut self) -> usize {
        let effects = self.catalog.clean_up();
        self.encoder.follow(&effects);
        effects.len()
    }

    /// Has the catalog count its versions from here, as the copies of the shards do after a start.
    pub fn restart_versions(&mut self) {
        self.catalog = self.catalog.duplicate().without_routes();
        self.encoder = SnapshotEncoder::of(&self.catalog);
    }

    /// Has the encoder begin on what [`CatalogStateMachine::save`] would return now. The catalog must need no sweep.
    pub fn begin_snapshot(&mut self, expected_bytes: usize) {
        let image = self.catalog.snapshot_without_bindings();
        let ending = ending(&self.latest, &image.additions);
        self.encoder.begin(image, ending, expected_bytes);
    }

    /// See [`SnapshotEncoder::step`].
    pub fn encode_snapshot_step(&mut self, most: &mut usize) -> Option<EncodedSnapshot<'_>> {
        self.encoder.step(most)
    }

    /// Encodes a whole snapshot at once.
    pub fn save(&self) -> Bytes {
        snapshot(&self.catalog.snapshot(), &self.latest)
    }

    /// Encodes the snapshot with which a new cluster begins.
    pub fn founding(image: CatalogSnapshot) -> Bytes {
        snapshot(&image, &BTreeMap::new())
    }

    /// Replaces the state with a snapshot. Returns the change that does the same to a shard's copy of the catalog.
    pub fn restore(&mut self, index: u64, saved: &[u8]) -> Result<Change, FormatError> {
        let ((mut image, latest), additions): ((CatalogSnapshot, _), _) = decode_prefix(saved)?;
        if !additions.is_empty() {
            // The level comes first, since what follows it may be unknown to this version.
            self.check_level(decode_prefix(additions)?.0)?;
            let stream_addresses;
            (image.additions, stream_addresses) = decode_prefix(additions)?;
            if !stream_addresses.is_empty() {
                image.additions.stream_addresses = decode(stream_addresses)?;
            }
        }
        self.latest = latest;
        self.index = index;
        let change = Change::Restore(Arc::new(image));
        self.catalog.apply(&change).map_err(|_| FormatError::Invalid("the catalog of a cluster"))?;
        self.encoder = SnapshotEncoder::of(&self.catalog);
        Ok(change)
    }
}

fn snapshot(image: &CatalogSnapshot, latest: &BTreeMap<NodeId, ProposalId>) -> Bytes {
    let mut bytes = encode(image);
    bytes.extend(ending(latest, &image.additions));
    bytes.into()
}

/// Encodes what follows the [`CatalogSnapshot`] in the bytes of a snapshot.
fn ending(latest: &BTreeMap<NodeId, ProposalId>, additions: &SnapshotAdditions) -> Vec<u8> {
    let mut bytes = encode(latest);
    if additions.level > FormatLevel::FIRST {
        encode_into(additions, &mut bytes);
    }
    // There are none below level 4.
    if !additions.stream_addresses.is_empty() {
        encode_into(&additions.stream_addresses, &mut bytes);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{AdvertisedAddress, StreamAddresses};

    #[test]
    fn a_snapshot_keeps_the_members_stream_addresses() {
        let addresses = StreamAddresses { plain: None, tls: Some(AdvertisedAddress { host: "a".into(), port: 5551 }) };
        let mut image = Catalog::new(1, 1).snapshot();
        let node = image.members.add("a".into(), "a:25672".into(), 1).unwrap();
        image.additions.level = FormatLevel::WITH_STREAMS;
        image.additions.stream_addresses.insert(node, addresses.clone());
        let saved = CatalogStateMachine::founding(image);

        let empty = Catalog::in_cluster(1, Membership::new(node, 1, BTreeMap::new()));
        let mut state_machine = CatalogStateMachine::new(empty, FormatLevel::LATEST);
        state_machine.restore(1, &saved).unwrap();
        assert_eq!(state_machine.membership().stream_addresses(node), Some(&addresses));
        assert_eq!(state_machine.save(), saved);
    }
}
