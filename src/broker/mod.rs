//! One shard's part of the broker, as a plain state machine: its connections, its queues and its copy of the catalog.
//!
//! The caller feeds it received bytes, batches from other shards and the time, lets it [`Broker::run`], and then
//! carries off the connections' output, the batches for other shards and the store's requests.

mod capping;
mod connections;
mod holdings;
mod inbox;
mod journal;
mod looks;
mod membership;
mod offline;
mod operator;
mod pager;
mod queues;
mod recovery;
mod state;
mod survivor;
mod throttle;
mod writer;

pub use inbox::CommandBatch;
pub use journal::outlives_restart;
pub use membership::recover_member;
pub use offline::{read_journal, write_journal};
pub use operator::{FactsPage, Operator, ShardFacts};
pub use recovery::{RecoveredShard, RecoveryError, recover};
pub use state::{Broker, BrokerSetup};
pub use survivor::{RecoveryLosses, Survivor};
