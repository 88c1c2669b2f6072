//! One shard's part of the broker, as a plain state machine: its connections, its queues and its copy of the catalog.
//!
//! The caller gives it received bytes, batches from other shards and the time, and calls [`Broker::run`]. It then
//! collects the connections' output, the batches for other shards and the store's disk requests.

mod catalog_writer;
mod connection_budget;
mod connections;
mod inbox;
mod journal;
mod member_recovery;
mod mqtt_timers;
mod offline_journal;
mod open_log;
mod operator;
mod pager;
mod peeks;
mod queues;
mod recovery;
mod shard_broker;
mod streams;
mod survivor;
mod throttle;
mod unacked_cap;

pub use inbox::CommandBatch;
pub use journal::outlives_restart;
pub use member_recovery::recover_member;
pub use offline_journal::{read_journal, write_journal};
pub use operator::{FactsPage, Operator, ShardFacts};
pub use recovery::{RecoveredShard, RecoveryError, recover};
pub use shard_broker::{Broker, BrokerSetup};
pub use survivor::{RecoveryLosses, Survivor};
