//! STOMP 1.0 to 1.2, with RabbitMQ's destinations.
//!
//! A connection is one [`Session`](crate::client::Session) of the core, and each subscription is a consumer in it. It
//! carries out one frame at a time, in order. Receipts for messages, and deliveries, go on meanwhile.

mod acknowledgement;
mod connection;
mod conversion;
mod declaration;
mod destination;
mod error;
mod headers;
mod login;
mod message_writer;
mod receipts;
mod resources;
mod session;
mod settings;
mod subscriptions;
mod transactions;

pub use connection::StompConnection;
pub use settings::StompSettings;
