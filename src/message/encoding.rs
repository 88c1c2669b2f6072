//! The encodings in which a message can be kept.

/// The protocol encoding in which a message is kept. A message stays in the encoding that it arrived in, so a consumer
/// of the same protocol gets the same bytes.
///
/// In [`Encoding::Amqp10`], the message's body is the original message. Its properties are then
/// converted from that, and also hold what the broker adds, such as its deaths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Amqp091 = 0,
    Amqp10 = 1,
    /// Many messages on their way to or from a stream, which no exchange or queue ever sees.
    Stream = 2,
    /// Like `Amqp091`, but subscriptions match its topic, and it may have an [envelope](super::mqtt::Envelope).
    Mqtt = 3,
}

impl Encoding {
    /// The encoding with this tag, which the log keeps in three bits. `None` if this version does not know it.
    pub fn from_tag(tag: u16) -> Option<Self> {
        [Self::Amqp091, Self::Amqp10, Self::Stream, Self::Mqtt].into_iter().find(|encoding| *encoding as u16 == tag)
    }
}

#[cfg(test)]
mod tests {
    use wire::value::Value;

    use super::*;
    use crate::message::Message;

    fn stored(message: &Message) -> Vec<u8> {
        let mut bytes = Vec::new();
        message.with_stored_form(|pieces| bytes = pieces.concat());
        bytes
    }

    #[test]
    fn a_message_keeps_its_encoding_and_its_bytes_through_dead_lettering_and_the_log() {
        let message = Message::new(b"", b"key", &[0, 0], b"sections").unwrap().in_encoding(Encoding::Amqp10);
        let dead = message.with_header("x-death", Value::Void).into_dead(true);
        let read = Message::from_stored(&stored(&dead)).unwrap();
        assert_eq!((read.encoding(), read.body(), read.has_died()), (Encoding::Amqp10, &b"sections"[..], true));
    }

    #[test]
    fn a_stored_message_of_an_unknown_encoding_is_not_misread() {
        let mut bytes = stored(&Message::new(b"", b"", &[0, 0], b"body").unwrap());
        assert_eq!(Message::from_stored(&bytes).unwrap().encoding(), Encoding::Amqp091);
        bytes[2] |= 0b0011_1000;
        assert!(Message::from_stored(&bytes).is_none());
    }
}
