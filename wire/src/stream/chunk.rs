//! Chunks and their entries, which a stream stores in the form in which it delivers them.

use crate::codec::{DecodeError, Reader, Writer};

/// The first byte of a chunk: the magic number 5, and the version 0.
const MAGIC: u8 = 0x50;
/// The first bit of an entry says that it is a sub-batch.
const SUB_BATCH: u8 = 0x80;

/// What precedes the entries of a chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChunkHeader {
    pub entries: u16,
    /// The number of messages, which is more than that of the entries if there are sub-batches.
    pub records: u32,
    /// When the chunk was written, in milliseconds since 1970.
    pub timestamp: u64,
    pub first_offset: u64,
    /// The CRC-32 of the entries, as in zlib.
    pub checksum: u32,
    pub data_bytes: u32,
}

impl ChunkHeader {
    pub const BYTES: usize = 48;

    /// Ignores the epoch and the lengths of the trailer and the filter, none of which is delivered.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        if let [magic, kind] = reader.array()?
            && (magic, kind) != (MAGIC, 0)
        {
            return Err(DecodeError::UnknownFrameType(if magic == MAGIC { kind } else { magic }));
        }
        let (entries, records, timestamp, _epoch) = (reader.u16()?, reader.u32()?, reader.u64()?, reader.u64()?);
        let (first_offset, checksum, data_bytes) = (reader.u64()?, reader.u32()?, reader.u32()?);
        reader.array::<8>()?;
        Ok(Self { entries, records, timestamp, first_offset, checksum, data_bytes })
    }

    /// Writes a header of a chunk of messages, with the epoch 1 and without a trailer or a filter.
    pub fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&[MAGIC, 0]);
        out.u16(self.entries);
        out.u32(self.records);
        out.u64(self.timestamp);
        out.u64(1);
        out.u64(self.first_offset);
        out.u32(self.checksum);
        out.u32(self.data_bytes);
        out.u64(0);
    }

    /// The offset after that of the chunk's last message.
    pub fn end_offset(&self) -> u64 {
        self.first_offset.saturating_add(self.records.into())
    }
}

/// Several messages that were published under one id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubBatch<'a> {
    /// 0 is none, 1 gzip, 2 Snappy, 3 LZ4 and 4 Zstandard.
    pub compression: u8,
    pub records: u16,
    /// The size of `data` before compression.
    pub plain_bytes: u32,
    /// Before compression, each message with its length.
    pub data: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    Message(&'a [u8]),
    SubBatch(SubBatch<'a>),
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        if reader.rest().first().is_none_or(|first| first & SUB_BATCH == 0) {
            return reader.long().map(Self::Message);
        }
        let (kind, records, plain_bytes) = (reader.u8()?, reader.u16()?, reader.u32()?);
        Ok(Self::SubBatch(SubBatch { compression: kind >> 4 & 7, records, plain_bytes, data: reader.long()? }))
    }

    #[inline(always)]
    pub fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Message(message) => out.long(message),
            Self::SubBatch(batch) => {
                out.u8(SUB_BATCH | batch.compression << 4);
                out.u16(batch.records);
                out.u32(batch.plain_bytes);
                out.long(batch.data);
            }
        }
    }

    /// How many offsets the entry takes.
    #[inline(always)]
    pub fn records(&self) -> u32 {
        if let Self::SubBatch(batch) = self { batch.records.into() } else { 1 }
    }
}

/// One item of a Publish command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishedEntry<'a> {
    pub publishing_id: u64,
    pub filter_value: Option<&'a [u8]>,
    pub entry: Entry<'a>,
    /// The bytes of `entry`.
    pub encoded: &'a [u8],
}

/// The items of a Publish command, after their count. The iteration ends after the first error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishedEntries<'a> {
    /// Whether the command has version 2.
    pub has_filter_values: bool,
    pub bytes: &'a [u8],
}

impl<'a> PublishedEntries<'a> {
    #[inline(always)]
    fn read(&mut self) -> Result<PublishedEntry<'a>, DecodeError> {
        let mut reader = Reader::new(std::mem::take(&mut self.bytes));
        let publishing_id = reader.u64()?;
        let length = if self.has_filter_values { usize::try_from(reader.u16()? as i16).ok() } else { None };
        let filter_value = length.map(|length| reader.take(length)).transpose()?;
        let from_entry = reader.rest();
        let entry = Entry::read(&mut reader)?;
        self.bytes = reader.rest();
        let encoded = &from_entry[..from_entry.len() - self.bytes.len()];
        Ok(PublishedEntry { publishing_id, filter_value, entry, encoded })
    }
}

impl<'a> Iterator for PublishedEntries<'a> {
    type Item = Result<PublishedEntry<'a>, DecodeError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.bytes.is_empty() { None } else { Some(self.read()) }
    }
}
