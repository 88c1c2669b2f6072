//! Stories about the real binary, told from outside. Each runs on one shard and on four.
//!
//! Connections are placed round-robin and queues on the shard with the fewest, so four of either cover four shards.

mod harness;

mod ack_timeout;
mod applications;
mod bad_input;
mod blocking;
mod catalog;
mod consistent_hash;
mod data_directory;
mod flow;
mod handshake;
mod kills;
mod limits;
mod ordering;
mod paging;
mod prefetch;
mod process;
mod restarts;
mod single_active;
