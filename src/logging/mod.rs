//! The log, as text or JSON, to standard error, a file and `amq.rabbitmq.log`.
//!
//! Whoever logs only formats a line and queues it. Other threads write it, and lines are dropped if those fall behind,
//! so that no reader of the log can stall a shard.

mod exchange;
mod file;
mod line;
mod outputs;

pub use outputs::{LogFormat, LogSettings, Logger};
