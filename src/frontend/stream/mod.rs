//! RabbitMQ's stream protocol.
//!
//! Each publisher and each subscription is one [`Session`](crate::client::Session) of the core, and one more session
//! serves the requests. A connection does one request at a time, and its later frames wait meanwhile, as in RabbitMQ.
//! Confirms and deliveries go on.

mod connection;
mod deferred_offsets;
mod error;
mod facts;
mod login;
mod metadata;
mod publisher;
mod resources;
mod sessions;
mod settings;
mod subscription;

pub use connection::StreamConnection;
pub use facts::{StreamConnectionFacts, StreamPublisherFacts, StreamSubscriptionFacts};
pub use settings::StreamPortSettings;
