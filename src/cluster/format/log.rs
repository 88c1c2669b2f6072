//! The records of a Raft log other than its entries, and the state that a queue's group keeps beside its messages.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::basic::SeqRange;
use crate::cluster::{log, replica, senders};
use crate::store::replay;

format_struct!(Ballot for log::Ballot { term: u64, vote: u64, commit: u64 });
format_struct!(Base for log::Base { index: u64, term: u64, voters: Vec<u64>, learners: Vec<u64>, state: Bytes });

format_struct!(ReplicaState for replica::State { senders: Senders, fresh_seq: u64 });
format_struct!(Senders for senders::Senders { by_node: BTreeMap<u16, Sender> } memory_only { has_changed });
format_struct!(Sender for senders::Sender { boot: u64, last: u64, last_refused: u64 });

format_struct!(Outline for replay::Outline { seqs: Vec<SeqRange>, weight: u64, next_born: Option<u64> });
