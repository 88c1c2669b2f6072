//! The messages that wait for a consumer, in the order in which they are delivered.

mod priority_level;
mod ready_messages;
mod requeued_messages;

pub use priority_level::ExpiryScope;
pub use ready_messages::ReadyMessages;
pub use requeued_messages::{FrontPaging, RequeuedMessages};
