//! What is routed and queued: a message in the encoding in which it came, with the broker's own additions.

pub mod amqp10;
mod batch;
mod builder;
mod contents;
mod copier;
mod encoding;
pub mod mqtt;
mod shared_bytes;

pub use batch::MessageBatch;
pub use builder::MessageBuilder;
pub(crate) use contents::{DEATHS_HEADER, DELIVERY_COUNT_HEADER, FAILED_COUNT_HEADER, RELEASE_COUNT_HEADER};
pub use contents::{Message, PropertySummary};
pub use copier::MessageCopier;
pub use encoding::Encoding;
pub use shared_bytes::{CountingBatch, SharedBytes};
pub use wire::amqp091::DIRECT_REPLY_TO;
