//! Takes the messages of a chunk one by one, for a consumer of AMQP.

use std::ops::Deref;

use bytes::Bytes;
use wire::codec::Reader;
use wire::stream::{Entry, SubBatch};

use super::chunk::Chunk;

/// A place in a chunk. It keeps neither the chunk nor an unpacked sub-batch, which must be given again for each step.
#[derive(Debug, Default)]
pub struct RecordCursor {
    /// Where the entry begins, and how many offsets come before it.
    entry_at: usize,
    records_before: u64,
    /// If the entry is a sub-batch: where its next message begins once it is unpacked, and how many come before that.
    plain_at: usize,
    passed_in_batch: u64,
}

/// The bytes of one message of a stream.
pub enum RecordBytes<'a> {
    InChunk(&'a [u8]),
    Unpacked(Bytes),
}

impl Deref for RecordBytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::InChunk(bytes) => bytes,
            Self::Unpacked(bytes) => bytes,
        }
    }
}

impl RecordCursor {
    /// The next message whose offset is at least `from`, with that offset. `unpack` is given a sub-batch with its place in
    /// the chunk. One that it cannot unpack is returned as one message, at its last offset.
    pub fn next<'a>(
        &mut self,
        chunk: &'a Chunk,
        from: u64,
        mut unpack: impl FnMut(usize, &SubBatch<'_>) -> Option<Bytes>,
    ) -> Option<(u64, RecordBytes<'a>)> {
        loop {
            let mut rest = Reader::new(chunk.entries().get(self.entry_at..)?);
            let entry = Entry::read(&mut rest).ok()?;
            let records = u64::from(entry.records());
            let first = chunk.header().first_offset.saturating_add(self.records_before);
            let end = first.saturating_add(records);
            let whole = match entry {
                _ if end <= from.max(first.saturating_add(self.passed_in_batch)) => None,
                Entry::Message(message) => Some(message),
                Entry::SubBatch(batch) => match unpack(self.entry_at, &batch) {
                    Some(plain) => return self.next_in_batch(&plain, first, from),
                    None => Some(batch.data),
                },
            };
            let entry_at = chunk.entries().len() - rest.rest().len();
            *self = Self { entry_at, records_before: self.records_before + records, ..Self::default() };
            if let Some(bytes) = whole {
                return Some((end - 1, RecordBytes::InChunk(bytes)));
            }
        }
    }

    fn next_in_batch(&mut self, plain: &Bytes, first: u64, from: u64) -> Option<(u64, RecordBytes<'static>)> {
        loop {
            let (offset, start) = (first + self.passed_in_batch, self.plain_at + 4);
            self.plain_at = start + Reader::new(&plain[self.plain_at..]).long().ok()?.len();
            self.passed_in_batch += 1;
            if offset >= from {
                return Some((offset, RecordBytes::Unpacked(plain.slice(start..self.plain_at))));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::chunk::OpenChunk;

    const PLAIN: &[u8] = b"\0\0\0\x01b\0\0\0\x01c";

    fn read_from(from: u64, compression: u8, data: &[u8]) -> Vec<(u64, Vec<u8>)> {
        let mut open = OpenChunk::new(16, 0);
        let batch = SubBatch { compression, records: 2, plain_bytes: PLAIN.len() as u32, data };
        for entry in [Entry::Message(b"a"), Entry::SubBatch(batch), Entry::Message(b"d")] {
            open.add(entry.records(), None, |out| entry.put(out));
        }
        let (chunk, mut cursor) = (open.finish(10, 0), RecordCursor::default());
        let unpack = |_, batch: &SubBatch<'_>| batch.unpack(99).map(Bytes::from);
        std::iter::from_fn(|| cursor.next(&chunk, from, unpack).map(|(offset, it)| (offset, it.to_vec()))).collect()
    }

    #[test]
    fn a_reader_can_start_within_a_batch() {
        let all = Vec::from_iter((10..).zip("abcd".bytes().map(|letter| vec![letter])));
        assert_eq!(read_from(0, 0, PLAIN), all);
        assert_eq!(read_from(12, 0, PLAIN), all[2..]);
    }

    #[test]
    fn a_batch_that_cannot_be_unpacked_is_one_message_and_moves_no_other_offset() {
        for (compression, data) in [(1, PLAIN), (7, PLAIN), (0, &PLAIN[..5])] {
            assert_eq!(read_from(11, compression, data), [(12, data.to_vec()), (13, b"d".to_vec())]);
        }
    }
}
