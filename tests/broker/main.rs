//! Stories about the real binary, told from outside. Each runs on one shard and on four.
//!
//! Connections are placed round-robin and queues on the shard with the fewest, so four of either cover four shards.

mod harness;

mod access;
mod ack_timeout;
mod applications;
mod backups;
mod bad_arguments;
mod bad_input;
mod blocking;
mod browsing;
mod catalog;
mod cluster_encryption;
mod cluster_failures;
mod cluster_membership;
mod cluster_recovery;
mod configuration;
mod consistent_hash;
mod ctl;
mod data_directory;
mod dead_letters;
mod deduplication;
mod definitions;
mod delays;
mod descriptors;
mod dump_and_restore;
mod expiry;
mod fixtures;
mod flow;
mod handshake;
mod holdings;
mod installation;
mod kernel;
mod kills;
mod length_limits;
mod limits;
mod listeners;
mod logs;
mod moves;
mod ordering;
mod paging;
mod policies;
mod prefetch;
mod priorities;
mod process;
mod protection;
mod quorum;
mod restarts;
mod retries;
mod routes;
mod safeguards;
mod single_active;
mod statistics;
mod tls;
mod tools;
