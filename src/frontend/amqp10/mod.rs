//! AMQP 1.0, as RabbitMQ 4 speaks it.
//!
//! Each link is one [`Session`](crate::client::Session) of the core, so a link that waits holds up no other. A session
//! of AMQP 1.0 has only the windows and the delivery ids that its links share. The broker answers on the client's own
//! channel and handle numbers.

mod address;
mod connection;
mod context;
mod error;
mod facts;
mod handshake;
mod incoming;
mod link;
mod link_setup;
mod management;
mod outgoing;
mod session;
mod sessions;
mod source_filters;

pub use connection::{Amqp10Connection, Handover};
pub use facts::{Amqp10Facts, Amqp10SessionFacts, LinkFacts};
pub use handshake::is_protocol_header;
