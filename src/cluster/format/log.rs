//! The format of the records in a member's logs, other than messages and the entries of Raft logs.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::basic::SeqRange;
use crate::cluster::{peer, proxy, raft, replica};
use crate::store::replay;

format_struct!(HardState for raft::HardState { term: u64, vote: u64, commit: u64 });
format_struct!(LogBase for raft::LogBase { index: u64, term: u64, voters: Vec<u64>, learners: Vec<u64>, state: Bytes });

format_struct!(ReplicaState for replica::ReplicaState { deduplicator: PublishDeduplicator, fresh_seq: u64 });
format_struct!(PublishDeduplicator for proxy::PublishDeduplicator { by_node: BTreeMap<u16, PublisherProgress> } memory_only { has_changed });
format_struct!(PublisherProgress for proxy::PublisherProgress { boot: u64, last: u64, last_refused: u64 });

format_struct!(DirectoryHistory for peer::history::DirectoryHistory { starts: Vec<DirectoryPosition> });
format_struct!(DirectoryPosition for peer::history::DirectoryPosition { boot: u64, token: u64, write_counts: Vec<u64> });

format_struct!(Outline for replay::LaneOutline { seqs: Vec<SeqRange>, weight: u64, next_born: Option<u64> });
