//! A load generator for AMQP 0-9-1 brokers that accounts for every message.
//!
//! [`run`] drives one [`Workload`] against one [`Broker`] and returns a [`Report`]. It prints nothing and keeps no
//! global state, so a program may run many in turn. A [`Comparison`] is such a program.
//!
//! All frames and methods are in the module `amqp091`. The others schedule, check and report.

mod amqp091;
mod broker;
mod client_set;
mod compare;
mod csv_file;
mod delivery_checker;
mod error;
mod flow_record;
pub mod perftest_flags;
mod process;
mod prometheus;
mod received_set;
mod report;
mod run;
mod schedule;
mod stamp;
mod stream;
mod tls;
mod topology;
mod turn;
mod unconfirmed_messages;
mod variable_value;
mod watchdog;
mod worker;
mod worker_pool;
mod workload;

pub use broker::{Broker, Node, RecoveryInterval};
pub use compare::Comparison;
pub use csv_file::CsvFile;
pub use error::{Error, redact_credentials};
pub use process::{Process, Usage};
pub use prometheus::{PrometheusEndpoint, PrometheusOptions};
pub use report::{Interval, Latencies, Report, Stats};
pub use run::{check, run};
pub use tls::TlsOptions;
pub use variable_value::Step;
pub use workload::{ExchangeType, Flag, Workload};
