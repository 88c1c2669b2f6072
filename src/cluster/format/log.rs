//! The records in a member's logs, other than messages and the entries of Raft logs.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::basic::SeqRange;
use crate::cluster::{history, log, replica_state, senders};
use crate::store::replay;

format_struct!(Ballot for log::Ballot { term: u64, vote: u64, commit: u64 });
format_struct!(Base for log::Base { index: u64, term: u64, voters: Vec<u64>, learners: Vec<u64>, state: Bytes });

format_struct!(ReplicaState for replica_state::ReplicaState { senders: Senders, fresh_seq: u64 });
format_struct!(Senders for senders::Senders { by_node: BTreeMap<u16, Sender> } memory_only { has_changed });
format_struct!(Sender for senders::Sender { boot: u64, last: u64, last_refused: u64 });

format_struct!(History for history::History { starts: Vec<Position> });
format_struct!(Position for history::Position { boot: u64, token: u64, write_counts: Vec<u64> });

format_struct!(Outline for replay::Outline { seqs: Vec<SeqRange>, weight: u64, next_born: Option<u64> });
