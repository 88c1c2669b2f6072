//! All that is particular to MQTT. A producer publishes to one topic, and each consumer has a session of its own that
//! gets every message of its topics.

mod endpoint;
mod flags;
mod publisher;
mod setup;
mod subscriber;

pub use endpoint::Mqtt;
pub use flags::{check, parse_qos, parse_version, with_defaults};
pub use setup::{end_sessions, introduce};
