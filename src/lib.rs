//! springhare, an AMQP 0-9-1 broker with one shard per core.
//!
//! Each module imports only those that `docs/architecture.md` lists before it. All before [`shard`] are plain
//! state machines: they open no socket and read no clock.

pub mod auth;
pub mod auth_backends;
mod backup;
pub mod broker;
pub mod catalog;
pub mod cli;
pub mod client;
pub mod cluster;
mod collections;
pub mod command;
pub mod config;
mod copies;
pub mod frontend;
pub mod id;
pub mod limits;
pub mod logging;
pub mod management;
pub mod message;
pub mod network;
pub mod queue;
pub mod refusal;
pub mod routing;
pub mod shard;
pub mod statistics;
pub mod store;
pub mod stream;
