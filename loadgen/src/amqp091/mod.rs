//! All that is particular to AMQP 0-9-1. A [`Client`] is a producer or a consumer with its connection.

mod batch;
mod body_skipper;
mod client;
mod connection;
mod connector;
mod consumer;
mod declarations;
mod error;
mod producer;
mod properties;
mod rpc;
mod settlement;
mod setup_connection;
mod stamp_reader;

pub use client::Client;
pub use connection::Role;
pub use connector::{ClientId, Connector};
pub use consumer::Consumer;
pub use declarations::{declare_all, delete_all};
pub use producer::Producer;
pub use properties::encode_properties;
pub use setup_connection::SetupConnection;
