//! All that is particular to RabbitMQ's stream protocol. A producer publishes straight to one stream, and each consumer
//! reads every message of its streams.

mod delivered_chunk;
mod endpoint;
mod flags;
mod publisher;
mod setup;
mod subscriber;

pub use endpoint::StreamProtocol;
pub use flags::{StartOffset, check, with_defaults};
pub use setup::StreamSetup;
