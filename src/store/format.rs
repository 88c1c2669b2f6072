//! The encoding of batches and records. Every existing log depends on it: see `docs/storage.md` before changing it.
//!
//! Decoding trusts nothing. Checksums depend on the segment and the offset, so bytes are valid only where they were
//! written.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::problem::{Problem, ProblemCause};
use super::record::{LaneEntry, LaneId, RecordNote};

const MAGIC: &[u8; 4] = b"SHLG";
const VERSION: u32 = 1;
pub const BLOCK_BYTES: u32 = 4096;
pub const BATCH_HEADER_BYTES: u32 = 32;
pub const RECORD_HEADER_BYTES: u32 = 9;
/// A batch is closed once it is this long, which bounds the work of writing or compacting one.
pub const BATCH_BYTES: usize = 512 << 10;

/// The type byte of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordKind {
    Data = 1,
    Settlements = 2,
    Checkpoint = 3,
    Page = 4,
    Directory = 5,
    Padding = 6,
    Trailer = 7,
}

impl RecordKind {
    fn from_byte(byte: u8) -> Option<Self> {
        use RecordKind::*;
        [Data, Settlements, Checkpoint, Page, Directory, Padding, Trailer].into_iter().find(|kind| *kind as u8 == byte)
    }
}

/// Where a record is in its segment.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub offset: u32,
    pub length: u32,
}

impl Extent {
    pub fn end(self) -> u32 {
        self.offset.saturating_add(self.length)
    }
}

fn checksum(segment: u64, offset: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial((segment as u32).wrapping_mul(0x9e37_79b1) ^ offset);
    hasher.update(bytes);
    hasher.finalize()
}

/// A batch that is being put together.
pub struct BatchBuilder {
    segment: u64,
    offset: u32,
    buffer: BytesMut,
}

impl BatchBuilder {
    pub fn new(segment: u64, offset: u32, mut buffer: BytesMut) -> Self {
        buffer.clear();
        buffer.put_bytes(0, BATCH_HEADER_BYTES as usize);
        Self { segment, offset, buffer }
    }

    pub fn segment(&self) -> u64 {
        self.segment
    }

    pub fn offset(&self) -> u32 {
        self.offset
    }

    pub fn end(&self) -> u32 {
        self.offset + self.buffer.len() as u32
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    pub fn record_bytes(&self) -> usize {
        self.buffer.len() - BATCH_HEADER_BYTES as usize
    }

    /// The records so far. Their checksums are not looked at.
    pub fn records(&self) -> impl Iterator<Item = RawRecord<'_>> {
        let mut rest = &self.buffer[BATCH_HEADER_BYTES as usize..];
        std::iter::from_fn(move || {
            let extent = Extent { offset: self.end() - rest.len() as u32, length: FieldReader(rest.get(4..)?).u32()? };
            let (header, body) = rest.split_off(..extent.length as usize)?.split_at(RECORD_HEADER_BYTES as usize);
            Some(RawRecord { kind: RecordKind::from_byte(*header.last()?)?, extent, body })
        })
    }

    pub fn into_buffer(self) -> BytesMut {
        self.buffer
    }

    /// Makes room for `bytes` and the batch's padding.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) {
        let needed = self.buffer.len() + bytes + BLOCK_BYTES as usize;
        if needed > self.buffer.capacity() {
            self.grow(needed);
        }
    }

    #[cold]
    fn grow(&mut self, needed: usize) {
        // The spare room is for the settlements, which follow even the largest record.
        let mut grown = BytesMut::with_capacity(needed + needed.min(BATCH_BYTES).max(self.buffer.len()));
        grown.extend_from_slice(&self.buffer);
        self.buffer = grown;
    }

    pub fn put(&mut self, kind: RecordKind, body: impl FnOnce(&mut BytesMut)) -> Extent {
        let start = self.buffer.len();
        let offset = self.end();
        self.buffer.extend_from_slice(&[0, 0, 0, 0, 0, 0, 0, 0, kind as u8]);
        body(&mut self.buffer);
        let record = &mut self.buffer[start..];
        let length = record.len() as u32;
        record[4..8].copy_from_slice(&length.to_le_bytes());
        let sum = checksum(self.segment, offset, &record[4..]);
        record[..4].copy_from_slice(&sum.to_le_bytes());
        Extent { offset, length }
    }

    pub fn put_data(&mut self, lane_entries: &[LaneEntry], payload: &[&[u8]]) -> Extent {
        let entry_bytes: usize = lane_entries.iter().map(lane_entry_bytes).sum();
        let payload_bytes: usize = payload.iter().map(|part| part.len()).sum();
        self.reserve(RECORD_HEADER_BYTES as usize + size_of::<u32>() + entry_bytes + payload_bytes);
        self.put(RecordKind::Data, |body| {
            body.put_u32_le(lane_entries.len() as u32);
            for lane_entry in lane_entries {
                put_lane_id(body, lane_entry.lane_id);
                body.put_u64_le(lane_entry.seq);
                body.put_u32_le(lane_entry.weight);
                body.extend_from_slice(&[lane_entry.note.len() as u8]);
                body.extend_from_slice(&lane_entry.note);
            }
            for part in payload {
                body.extend_from_slice(part);
            }
        })
    }

    /// Pads the batch to whole blocks. `synced` is how much of the segment is known to be on the disk.
    pub fn finish(mut self, synced: u32) -> Bytes {
        assert!(synced <= self.offset, "a batch reports only earlier bytes as synced");
        let length = self.buffer.len() as u32;
        self.buffer.resize(length.next_multiple_of(BLOCK_BYTES) as usize, 0);
        let mut fields = &mut self.buffer[..28];
        fields.put_slice(MAGIC);
        fields.put_u32_le(VERSION);
        fields.put_u64_le(self.segment);
        fields.put_u32_le(self.offset);
        fields.put_u32_le(length);
        fields.put_u32_le(synced);
        let sum = crc32fast::hash(&self.buffer[..28]);
        self.buffer[28..32].copy_from_slice(&sum.to_le_bytes());
        self.buffer.freeze()
    }
}

pub fn put_lane_id(body: &mut BytesMut, lane_id: LaneId) {
    body.put_u64_le(lane_id.owner);
    body.put_u64_le(lane_id.lane);
}

pub fn lane_entry_bytes(lane_entry: &LaneEntry) -> usize {
    29 + lane_entry.note.len()
}

/// Takes fields off the front of a record's body.
#[derive(Clone)]
pub struct FieldReader<'a>(pub &'a [u8]);

impl FieldReader<'_> {
    pub fn u32(&mut self) -> Option<u32> {
        self.0.try_get_u32_le().ok()
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.0.try_get_u64_le().ok()
    }

    pub fn lane_id(&mut self) -> Option<LaneId> {
        Some(LaneId { owner: self.u64()?, lane: self.u64()? })
    }

    /// Reads a seq. No log ever reaches 2⁶³, so a higher one is damage, and counting on from a lower one cannot
    /// overflow.
    pub fn seq(&mut self) -> Option<u64> {
        self.u64().filter(|seq| *seq < 1 << 63)
    }

    pub fn seqs(&mut self) -> Option<Range<u64>> {
        Some(self.u64()?..self.u64()?).filter(|seqs| !seqs.is_empty())
    }

    fn lane_entry(&mut self) -> Option<LaneEntry> {
        let lane_id = self.lane_id()?;
        let seq = self.seq()?;
        let weight = self.u32()?;
        let length = self.0.try_get_u8().ok()?;
        Some(LaneEntry { lane_id, seq, weight, note: RecordNote::try_from(self.0.split_off(..length.into())?).ok()? })
    }
}

/// The decoded header of a batch.
pub struct BatchHeader {
    pub extent: Extent,
    /// How much of the segment was synced when the batch was closed.
    pub synced: u32,
}

impl BatchHeader {
    /// `bytes` begin at `offset`.
    pub fn decode(segment: u64, offset: u32, bytes: &[u8]) -> Result<Self, Problem> {
        let fields = || {
            let mut fields = FieldReader(bytes.strip_prefix(MAGIC)?);
            let version = fields.u32()?;
            let location = (fields.u64()?, fields.u32()?);
            let header = Self { extent: Extent { offset, length: fields.u32()? }, synced: fields.u32()? };
            let is_intact = fields.u32()? == crc32fast::hash(&bytes[..28]) && location == (segment, offset);
            let fits = header.extent.length >= BATCH_HEADER_BYTES && header.extent.end() <= u32::MAX - BLOCK_BYTES;
            (is_intact && fits).then_some((version, header))
        };
        match fields() {
            Some((VERSION, header)) => Ok(header),
            Some((version, _)) => Err(Problem::at(segment, offset, ProblemCause::NewerFormat(version))),
            None => Err(Problem::at(segment, offset, ProblemCause::Batch)),
        }
    }

    /// Where the next batch begins.
    pub fn next(&self) -> u32 {
        self.extent.end().next_multiple_of(BLOCK_BYTES)
    }

    /// All records of the batch, if all are intact. `bytes` begin with the header.
    pub fn records<'a>(&self, segment: u64, bytes: &'a [u8]) -> Result<Vec<RawRecord<'a>>, Problem> {
        let Extent { offset: start, length } = self.extent;
        if bytes.len() < (self.next() - start) as usize {
            return Err(Problem::at(segment, start, ProblemCause::Batch));
        }
        let mut records = Vec::new();
        let mut offset = start + BATCH_HEADER_BYTES;
        while offset < self.extent.end() {
            let record = RawRecord::decode(segment, offset, &bytes[(offset - start) as usize..length as usize]);
            let record = record.ok_or(Problem::at(segment, offset, ProblemCause::Record))?;
            offset = record.extent.end();
            records.push(record);
        }
        Ok(records)
    }
}

/// A record whose checksum is right.
pub struct RawRecord<'a> {
    pub kind: RecordKind,
    pub extent: Extent,
    pub body: &'a [u8],
}

impl<'a> RawRecord<'a> {
    /// `bytes` begin at `offset`.
    pub fn decode(segment: u64, offset: u32, bytes: &'a [u8]) -> Option<Self> {
        let mut fields = FieldReader(bytes);
        let sum = fields.u32()?;
        let length = fields.u32()?;
        let kind = RecordKind::from_byte(*fields.0.first()?)?;
        let body = bytes.get(RECORD_HEADER_BYTES as usize..length as usize)?;
        let is_intact = sum == checksum(segment, offset, &bytes[4..length as usize]);
        is_intact.then_some(Self { kind, extent: Extent { offset, length }, body })
    }

    /// The payload of a data record. Its lane entries replace the contents of `lane_entries`.
    pub fn data(&self, lane_entries: &mut Vec<LaneEntry>) -> Option<&'a [u8]> {
        lane_entries.clear();
        let mut fields = FieldReader(self.body);
        for _ in 0..fields.u32().filter(|_| self.kind == RecordKind::Data)? {
            lane_entries.push(fields.lane_entry()?);
        }
        Some(fields.0)
    }

    /// The payload of a data record, and its entry with this seq in this lane.
    pub fn data_for(&self, lane_id: LaneId, seq: u64) -> Option<(&'a [u8], LaneEntry)> {
        let mut fields = FieldReader(self.body);
        let mut found = None;
        for _ in 0..fields.u32().filter(|_| self.kind == RecordKind::Data)? {
            let lane_entry = fields.lane_entry()?;
            if (lane_entry.lane_id, lane_entry.seq) == (lane_id, seq) {
                found = Some(lane_entry);
            }
        }
        Some((fields.0, found?))
    }

    /// The lane of a data record that has exactly one lane entry.
    pub fn only_lane(&self) -> Option<LaneId> {
        let mut fields = FieldReader(self.body);
        fields.u32().filter(|count| *count == 1)?;
        fields.lane_id()
    }

    pub fn settlements(&self) -> Option<Vec<LoggedSettlement>> {
        let mut fields = FieldReader(self.body);
        let mut settlements = Vec::new();
        while !fields.0.is_empty() {
            settlements.push(LoggedSettlement {
                lane_id: fields.lane_id()?,
                seqs: fields.seqs()?,
                weight_left: fields.u64()?,
            });
        }
        Some(settlements)
    }
}

/// The log's record that a range of a lane's seqs is no longer live.
pub struct LoggedSettlement {
    pub lane_id: LaneId,
    pub seqs: Range<u64>,
    /// The weight of the lane at the end of the batch.
    pub weight_left: u64,
}

impl LoggedSettlement {
    pub const BYTES: usize = 40;

    pub fn encode(&self, body: &mut BytesMut) {
        put_lane_id(body, self.lane_id);
        for field in [self.seqs.start, self.seqs.end, self.weight_left] {
            body.put_u64_le(field);
        }
    }
}
