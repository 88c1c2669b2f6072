//! Takes the messages of a chunk one by one, for a consumer of AMQP.

use wire::codec::Reader;
use wire::stream::Entry;

use super::chunk::Chunk;
use crate::limits;

/// A place in a chunk. It does not keep the chunk, which must be given again for each step.
#[derive(Debug, Default)]
pub struct RecordCursor {
    /// Where the next entry begins, and how many offsets come before it.
    entry_at: usize,
    records_before: u64,
    batch: Option<Box<UnpackedBatch>>,
}

/// The sub-batch that a cursor is in. Its offsets end where those of the next entry begin.
#[derive(Debug)]
struct UnpackedBatch {
    plain: Vec<u8>,
    at: usize,
    records_left: u64,
}

impl RecordCursor {
    /// The next message whose offset is at least `from`, with that offset. A sub-batch that cannot be unpacked is given as
    /// one message, at its last offset. `unpacked_bytes` grows by what had to be unpacked.
    pub fn next<'a>(&'a mut self, chunk: &'a Chunk, from: u64, unpacked_bytes: &mut usize) -> Option<(u64, &'a [u8])> {
        loop {
            let next_entry_offset = chunk.header().first_offset.saturating_add(self.records_before);
            if let Some(batch) = self.batch.as_mut().filter(|batch| batch.records_left > 0) {
                let (offset, start) = (next_entry_offset.saturating_sub(batch.records_left), batch.at + 4);
                batch.at = start + Reader::new(&batch.plain[batch.at..]).long().ok()?.len();
                batch.records_left -= 1;
                if offset >= from {
                    return self.batch.as_ref().map(|batch| (offset, &batch.plain[start..batch.at]));
                }
                continue;
            }
            self.batch = None;
            let mut rest = Reader::new(chunk.entries().get(self.entry_at..)?);
            let entry = Entry::read(&mut rest).ok()?;
            self.entry_at = chunk.entries().len() - rest.rest().len();
            self.records_before += u64::from(entry.records());
            let end = next_entry_offset.saturating_add(entry.records().into());
            match entry {
                _ if end <= from || end == next_entry_offset => {}
                Entry::Message(message) => return Some((end - 1, message)),
                Entry::SubBatch(batch) => {
                    *unpacked_bytes += limits::UNPACKED_BATCH_BYTES.min(batch.plain_bytes as usize);
                    let Some(plain) = batch.unpack(limits::UNPACKED_BATCH_BYTES) else {
                        return Some((end - 1, batch.data));
                    };
                    self.batch = Some(UnpackedBatch { plain, at: 0, records_left: batch.records.into() }.into());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use wire::stream::SubBatch;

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
        std::iter::from_fn(|| cursor.next(&chunk, from, &mut 0).map(|(offset, it)| (offset, it.to_vec()))).collect()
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
