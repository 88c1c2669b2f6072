//! A load generator for AMQP 0-9-1, AMQP 1.0, MQTT, STOMP and RabbitMQ's stream protocol that accounts for every message.
//!
//! [`run`] drives one [`Workload`] against one [`Broker`] and returns a [`Report`]. It prints nothing and keeps no
//! global state, so a program may run many in turn. A [`Comparison`] is such a program.
//!
//! All frames are in the modules `amqp091`, `amqp10`, `mqtt`, `stomp` and `stream_protocol`. The others schedule,
//! check and report.

mod amqp091;
mod amqp10;
mod broker;
mod client;
mod client_set;
mod compare;
mod connection;
mod connector;
mod consumer;
mod copying_publisher;
mod csv_file;
mod delivery_checker;
mod endpoint;
mod error;
mod flow_record;
mod mqtt;
pub mod perftest_flags;
mod process;
mod producer;
mod prometheus;
mod received_set;
mod refused_flags;
mod report;
mod run;
mod schedule;
mod settlement;
mod stamp;
mod stomp;
mod stream;
mod stream_protocol;
mod tls;
mod topology;
mod turn;
mod unconfirmed_messages;
mod variable_value;
mod watchdog;
mod worker;
mod worker_pool;
mod workload;

pub use broker::{Broker, Node, Protocol, RecoveryInterval};
pub use compare::Comparison;
pub use csv_file::CsvFile;
pub use error::{Error, redact_credentials};
pub use process::{Process, Usage};
pub use prometheus::{PrometheusEndpoint, PrometheusOptions};
pub use report::{Interval, Latencies, Report, Stats};
pub use run::{check, run};
pub use stream_protocol::StartOffset;
pub use tls::TlsOptions;
pub use variable_value::Step;
pub use workload::{ExchangeType, Flag, Workload};
