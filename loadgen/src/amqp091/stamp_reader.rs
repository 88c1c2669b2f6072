//! Reads the stamp of a message that arrives frame by frame.

use wire::client::amqp091::Content;

use crate::stamp::Stamp;

/// Takes the stamp and the size from an incoming message's content, and keeps nothing else of it.
#[derive(Default)]
pub struct StampReader {
    body_size: u64,
    bytes: [u8; Stamp::BYTES],
}

impl StampReader {
    #[inline]
    pub fn push(&mut self, content: Content<'_>) {
        match content {
            Content::Header { body_size, .. } => self.body_size = body_size,
            Content::Body { offset: 0, bytes, .. } if let Some(stamp) = bytes.first_chunk() => self.bytes = *stamp,
            // A broker may split a body anywhere, even inside the stamp.
            Content::Body { offset, bytes, .. } => {
                for (to, from) in self.bytes.iter_mut().skip(offset as usize).zip(bytes) {
                    *to = *from;
                }
            }
        }
    }

    #[inline]
    pub fn body_size(&self) -> u64 {
        self.body_size
    }

    /// The stamp of the message that has just ended. It is `None` if the body was shorter than a stamp.
    #[inline]
    pub fn stamp(&self) -> Option<Stamp> {
        (self.body_size >= Stamp::BYTES as u64).then(|| Stamp::from_bytes(self.bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_read_wherever_the_body_is_split() {
        let stamp = Stamp { run: 9, producer: 3, sequence: 5, intended_ns: 1000 };
        let body = [&stamp.to_bytes()[..], b"padding"].concat();
        for split in 1..body.len() {
            let mut reader = StampReader::default();
            reader.push(Content::Header { body_size: body.len() as u64, properties: &[] });
            reader.push(Content::Body { offset: 0, bytes: &body[..split], is_last: false });
            reader.push(Content::Body { offset: split as u64, bytes: &body[split..], is_last: true });
            assert_eq!(reader.stamp(), Some(stamp));
        }
    }
}
