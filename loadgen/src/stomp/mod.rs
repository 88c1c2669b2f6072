//! All that is particular to STOMP 1.2, with RabbitMQ's destinations. Consumers share the queues that a workload names.
//! If it names none, each consumer subscribes to one topic and gets every message.

mod endpoint;
mod flags;
mod publisher;
mod setup;
mod subscriber;

pub use endpoint::Stomp;
pub use flags::{check, with_defaults};
pub use setup::StompSetup;
