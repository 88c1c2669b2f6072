//! The messages that a client is sent.

mod deliveries;
mod exactly_once;
mod outgoing_message;
mod slow_reader;

pub use deliveries::{DeliveryContext, Outbound};
pub use outgoing_message::{OutgoingFlags, write_publish};
pub use slow_reader::SlowReader;
