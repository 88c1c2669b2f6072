//! The messages that a client publishes.

mod publishes;
mod refusals;
mod replies;
mod unreleased;

pub use publishes::{Inbound, PublishContext};
