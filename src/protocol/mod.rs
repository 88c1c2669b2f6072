//! AMQP 0-9-1 on the wire, with RabbitMQ's extensions and errata.
//!
//! Decoding borrows from the input and allocates nothing, so no declared size is ever trusted with memory.
//! Encoding appends to a `Vec<u8>`.

mod field;
pub mod frame;
pub mod method;
mod properties;
mod reply;
mod table;
#[cfg(test)]
mod tests;
pub mod wire;

pub use frame::{ContentHeader, Frame, FrameKind};
pub use method::{Method, MethodId};
pub use properties::Properties;
pub use reply::{Refusal, ReplyCode};
pub use table::{Array, ArrayBuf, Table, TableBuf, Value};
pub use wire::DecodeError;

/// What a client sends first.
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
