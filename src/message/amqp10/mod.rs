//! Messages of AMQP 1.0, and RabbitMQ's conversions between them and those of AMQP 0-9-1.
//!
//! When such a message arrives, its header, properties and annotations are converted to the properties of AMQP 0-9-1,
//! which exchanges, queues and consumers of that protocol read. Its body is the original without the header and the
//! delivery annotations, so a consumer of AMQP 1.0 gets the bare message unchanged.

mod annotations;
mod incoming;
mod outgoing;
mod stored_in_stream;
#[cfg(test)]
mod tests;
mod values;

pub(super) use annotations::is_reserved_header;
pub use annotations::with_annotations;
pub use incoming::IncomingMessage;
pub(super) use outgoing::payload_of;
pub use outgoing::put_sections_before_body;
pub use stored_in_stream::from_stream;
pub use values::{map_to_table, put_table_as_map};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_decode_str, percent_encode};

/// The property `type` of a message whose body is encoded sections, as in RabbitMQ.
pub(super) const ENCODED_TYPE: &[u8] = b"amqp-1.0";
/// An address begins with this if it names a queue.
pub const QUEUES_PREFIX: &str = "/queues/";

/// A name as it is written in an address.
pub fn quote(name: &[u8]) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encode(name, RESERVED)
}

/// The name that a part of an address stands for. `None` if it is not UTF-8, or is too long for a name.
pub fn unquote(part: &str) -> Option<std::borrow::Cow<'_, str>> {
    percent_decode_str(part).decode_utf8().ok().filter(|name| name.len() <= crate::limits::NAME_BYTES)
}
