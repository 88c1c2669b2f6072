//! What a client of the stream protocol reads. It checks that the broker's frames and chunks are well formed.

use wire::codec::Reader;
use wire::stream::{Entry, Frame, ServerCommand};

#[derive(Default)]
pub struct StreamInput {
    pub is_closed: bool,
    /// The correlation ids of the ConsumerUpdate commands that the client has yet to answer.
    pub consumer_updates: Vec<u32>,
    unparsed: Vec<u8>,
}

impl StreamInput {
    pub fn receive(&mut self, bytes: &[u8]) {
        let input = [&std::mem::take(&mut self.unparsed), bytes].concat();
        let mut rest = &input[..];
        while let Some(frame) = Frame::parse(rest, u32::MAX).unwrap() {
            match ServerCommand::decode(frame).unwrap() {
                ServerCommand::Deliver { header, data, .. } => {
                    assert_eq!(header.checksum, crc32fast::hash(data));
                    let mut reader = Reader::new(data);
                    let records: u32 = (0..header.entries).map(|_| Entry::read(&mut reader).unwrap().records()).sum();
                    assert_eq!((records, reader.rest().len()), (header.records, 0));
                }
                ServerCommand::ConsumerUpdate { correlation_id, .. } => self.consumer_updates.push(correlation_id),
                ServerCommand::Close { .. } => self.is_closed = true,
                _ => {}
            }
            rest = &rest[frame.size()..];
        }
        self.unparsed = rest.into();
    }
}
