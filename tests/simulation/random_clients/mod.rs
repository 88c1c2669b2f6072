//! The whole broker under a crowd of random clients, which do anything at any time and disconnect at any step. Up to
//! four shards are joined by the real rings, sockets are slow, and connections migrate between shards. Some
//! clients speak AMQP 0-9-1 and some AMQP 1.0, to the same queues.
//!
//! A run has several rounds. After each, the broker runs until it is idle, and its queues are compared with what the
//! clients have been told. In the end every message must be accounted for, and nothing may be left over.
//!
//! `SPRINGHARE_CROWDS` sets the number of runs, and `SPRINGHARE_SEED` the first seed.

mod actor;
mod amqp10_client;
mod amqp10_session;
mod channel;
mod client;
mod coverage;
mod model;
mod run;
mod simulated_server;
