//! A load generator for AMQP 0-9-1 brokers that accounts for every message.
//!
//! [`run`] drives one [`Workload`] against one [`Broker`] and returns a [`Report`]. It prints nothing and keeps no
//! global state, so a program may run many in turn. A [`Comparison`] is such a program.

mod broker;
mod compare;
mod connection;
mod consumer;
mod delivery_checker;
mod error;
mod process;
mod producer;
mod received_set;
mod report;
mod rpc;
mod run;
mod schedule;
mod setup_connection;
mod stamp;
mod topology;
mod unconfirmed_messages;
mod watchdog;
mod worker;
mod worker_pool;
mod workload;

pub use broker::Broker;
pub use compare::Comparison;
pub use error::Error;
pub use process::{Process, Usage};
pub use report::{Interval, Latencies, Report, Stats};
pub use run::run;
pub use workload::{ExchangeType, Flag, Workload};
