//! The whole broker under a crowd of clients that do anything at any time, and vanish at any step. Up to four shards are
//! joined by the real rings, sockets are slow, and connections move between shards.
//!
//! A run has several rounds. After each, everything is left to come to rest, and the broker's queues are compared with
//! what the clients have been told. In the end every message must be accounted for, and nothing may be left over.
//!
//! `SPRINGHARE_CROWDS` sets the number of runs, and `SPRINGHARE_SEED` the first seed.

mod channel;
mod client;
mod ledger;
mod machine;
mod run;
mod sightings;
