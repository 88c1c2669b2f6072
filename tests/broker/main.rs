//! Stories about the real binary, told from outside. Each runs on one shard and on four.
//!
//! Connections are placed round-robin and queues on the shard with the fewest, so four of either cover four shards.

mod harness;

mod applications;
mod bad_input;
mod catalog;
mod flow;
mod handshake;
mod limits;
mod ordering;
mod prefetch;
mod process;
