//! AMQP 0-9-1, with RabbitMQ's extensions and errata.

mod field;
pub mod frame;
pub mod method;
mod properties;
mod reply_code;
#[cfg(test)]
mod tests;

pub use frame::{ContentHeader, Frame, FrameKind};
pub use method::{Method, MethodId};
pub use properties::Properties;
pub use reply_code::ReplyCode;

/// What a client sends first.
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
/// The smallest `frame_max` that a client may choose.
pub const FRAME_MIN_BYTES: u32 = 4096;
/// The pseudo-queue of RabbitMQ's direct reply-to. The reply addresses that the broker generates begin with this name
/// too.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";
