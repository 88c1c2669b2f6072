//! A load generator for AMQP 0-9-1 brokers that accounts for every message.
//!
//! [`run`] drives one [`Workload`] against one [`Broker`] and returns a [`Report`]. It prints nothing and keeps no
//! global state, so a program may run many in turn. A [`Comparison`] is such a program.

mod arrivals;
mod broker;
mod compare;
mod confirms;
mod connection;
mod consumer;
mod error;
mod ledger;
mod process;
mod producer;
mod report;
mod rpc;
mod run;
mod schedule;
mod session;
mod stamp;
mod topology;
mod watchdog;
mod worker;
mod workload;

pub use broker::Broker;
pub use compare::Comparison;
pub use error::Error;
pub use process::{Process, Usage};
pub use report::{Interval, Latencies, Report, Tally};
pub use run::run;
pub use workload::{ExchangeType, Flag, Workload};
