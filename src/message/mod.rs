//! What is routed and queued: a message in the encoding in which it came, with the broker's own additions.

mod builder;
mod contents;
mod copier;
mod encoding;

pub use builder::MessageBuilder;
pub use contents::Message;
pub(crate) use contents::{DEATHS_HEADER, DELIVERY_COUNT_HEADER};
pub use copier::MessageCopier;
pub use encoding::Encoding;
pub use wire::amqp091::DIRECT_REPLY_TO;
