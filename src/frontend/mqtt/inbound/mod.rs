//! The messages that a client publishes.

mod publishes;
mod replies;
mod unreleased;

pub use publishes::{Inbound, PublishContext};
