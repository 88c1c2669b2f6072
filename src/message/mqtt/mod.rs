//! Messages of MQTT, and RabbitMQ's conversions between them and those of AMQP.
//!
//! Such a message gets a routing key and the properties of AMQP 0-9-1 when it arrives, and its body is its payload.
//! Whatever those cannot tell is kept in its [`Envelope`], so that MQTT clients get the message unchanged.

mod envelope;
mod incoming;
mod outgoing;
#[cfg(test)]
mod tests;

pub(crate) use envelope::ENVELOPE_HEADER;
pub(super) use envelope::envelope_flags;
pub use envelope::{Envelope, ExactlyOnceId, TopicBuffer};
pub use incoming::{PublishedMessage, with_expiry_from};
pub use outgoing::put_properties;

/// The header that has a Response Topic as a routing key.
pub(super) const RESPONSE_TOPIC_HEADER: &str = "x-reply-to-topic";
/// The header that has Correlation Data which is no short string.
pub(super) const CORRELATION_HEADER: &str = "x-correlation-id";

pub fn routing_key_of(topic: &str) -> String {
    topic.replace('/', ".")
}

/// As much of a long topic's routing key as a message can have.
fn start_of(key: &str) -> &str {
    &key[..key.floor_char_boundary(crate::limits::NAME_BYTES)]
}
