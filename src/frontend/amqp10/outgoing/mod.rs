//! Links on which the client receives.

mod link_settlements;
mod outgoing_link;
mod transfers;

pub use link_settlements::ReceiverOutcome;
pub use outgoing_link::{LinkSource, OutgoingLink};
