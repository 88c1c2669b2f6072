//! Turns messages into dead letters, and forwards dead letters and due delayed messages to other queues.

mod death_history;
mod forwarder;
mod held_messages;
mod unroutable_scan;

pub use death_history::{DeathReason, dead_letter_message, has_died_in};
pub use forwarder::{ForwardContext, ForwardGuarantee, Forwarder};
