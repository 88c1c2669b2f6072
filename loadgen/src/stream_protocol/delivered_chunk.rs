//! The chunk that a consumer is working through. A consumer with a rate takes several turns over one.

use wire::DecodeError;
use wire::amqp10::Sections;
use wire::codec::Reader;
use wire::stream::{ChunkHeader, Entry};

use crate::amqp10::stamp_and_size;
use crate::stamp::Stamp;

#[derive(Default)]
pub struct DeliveredChunk {
    pub subscription: usize,
    data: Vec<u8>,
    /// Where the next entry starts in `data`.
    position: usize,
    next_offset: u64,
    end_offset: u64,
    /// How many messages of the latest sub-batch are yet to be handed out.
    rest_of_batch: u16,
}

/// What the checker needs to know of a message.
pub struct ChunkMessage {
    pub offset: u64,
    pub stamp: Option<Stamp>,
    pub body_bytes: u64,
}

impl DeliveredChunk {
    pub fn fill(&mut self, subscription: usize, header: ChunkHeader, data: &[u8]) {
        data.clone_into(&mut self.data);
        self.subscription = subscription;
        (self.position, self.rest_of_batch) = (0, 0);
        (self.next_offset, self.end_offset) = (header.first_offset, header.end_offset());
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.next_offset == self.end_offset
    }

    /// The chunk must not be done. A message in a sub-batch, or one that is not AMQP 1.0, is another program's, and so gets
    /// no stamp.
    #[inline]
    pub fn next_message(&mut self) -> Result<ChunkMessage, DecodeError> {
        let offset = self.next_offset;
        self.next_offset += 1;
        while self.rest_of_batch == 0 {
            let mut reader = Reader::new(&self.data[self.position..]);
            let entry = Entry::read(&mut reader)?;
            self.position = self.data.len() - reader.rest().len();
            match entry {
                Entry::Message(message) => {
                    let (stamp, body_bytes) = Sections::split(message).map_or((None, 0), |it| stamp_and_size(&it));
                    return Ok(ChunkMessage { offset, stamp, body_bytes });
                }
                Entry::SubBatch(batch) => self.rest_of_batch = batch.records,
            }
        }
        self.rest_of_batch -= 1;
        Ok(ChunkMessage { offset, stamp: None, body_bytes: 0 })
    }
}
