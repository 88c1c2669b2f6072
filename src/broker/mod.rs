//! One shard's part of the broker, as a plain state machine: its connections, its queues and its copy of the catalog.
//!
//! The caller feeds it received bytes, batches from other shards and the time, lets it [`Broker::run`], and then
//! carries off the connections' output and the batches for other shards.

mod connections;
mod inbox;
mod queues;
mod state;
#[cfg(test)]
mod tests;
mod writer;

pub use inbox::Batch;
pub use state::Broker;
