//! Batches and records as bytes. This is a promise to every existing log: see `docs/storage.md` before changing it.
//!
//! Decoding trusts nothing. Checksums depend on the segment and the offset, so bytes pass only where they were put.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Data = 1,
    Settlements = 2,
    Checkpoint = 3,
    Page = 4,
    Directory = 5,
    Padding = 6,
    Trailer = 7,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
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

    pub fn put(&mut self, kind: Kind, body: impl FnOnce(&mut BytesMut)) -> Extent {
        let (start, offset) = (self.buffer.len(), self.end());
        self.buffer.extend_from_slice(&[0, 0, 0, 0, 0, 0, 0, 0, kind as u8]);
        body(&mut self.buffer);
        let record = &mut self.buffer[start..];
        let length = record.len() as u32;
        record[4..8].copy_from_slice(&length.to_le_bytes());
        let sum = checksum(self.segment, offset, &record[4..]);
        record[..4].copy_from_slice(&sum.to_le_bytes());
        Extent { offset, length }
    }

    pub fn put_data(&mut self, claims: &[LaneEntry], payload: &[&[u8]]) -> Extent {
        self.put(Kind::Data, |body| {
            body.put_u32_le(claims.len() as u32);
            for claim in claims {
                put_stream(body, claim.stream);
                body.put_u64_le(claim.seq);
                body.put_u32_le(claim.weight);
                body.extend_from_slice(&[claim.note.len() as u8]);
                body.extend_from_slice(&claim.note);
            }
            payload.iter().for_each(|part| body.extend_from_slice(part));
        })
    }

    /// Pads the batch to whole blocks. `synced` is how much of the segment is known to be on the disk.
    pub fn finish(mut self, synced: u32) -> Bytes {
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

pub fn put_stream(body: &mut BytesMut, stream: LaneId) {
    body.put_u64_le(stream.owner);
    body.put_u64_le(stream.lane);
}

pub fn claim_bytes(claim: &LaneEntry) -> usize {
    29 + claim.note.len()
}

/// Takes fields off the front of a record's body.
#[derive(Clone)]
pub struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    pub fn u32(&mut self) -> Option<u32> {
        self.0.try_get_u32_le().ok()
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.0.try_get_u64_le().ok()
    }

    pub fn stream(&mut self) -> Option<LaneId> {
        Some(LaneId { owner: self.u64()?, lane: self.u64()? })
    }

    /// No log ever gets this far, so a higher one is damage, and counting on from any other cannot overflow.
    pub fn seq(&mut self) -> Option<u64> {
        self.u64().filter(|seq| *seq < 1 << 63)
    }

    pub fn seqs(&mut self) -> Option<Range<u64>> {
        Some(self.u64()?..self.u64()?).filter(|seqs| !seqs.is_empty())
    }

    fn claim(&mut self) -> Option<LaneEntry> {
        let (stream, seq, weight) = (self.stream()?, self.seq()?, self.u32()?);
        let length = self.0.try_get_u8().ok()?;
        Some(LaneEntry { stream, seq, weight, note: RecordNote::try_from(self.0.split_off(..length.into())?).ok()? })
    }
}

pub struct BatchHeader {
    pub extent: Extent,
    pub synced: u32,
}

impl BatchHeader {
    /// `bytes` begin at `offset`.
    pub fn decode(segment: u64, offset: u32, bytes: &[u8]) -> Result<Self, Problem> {
        let fields = || {
            let mut fields = Fields(bytes.strip_prefix(MAGIC)?);
            let (version, place) = (fields.u32()?, (fields.u64()?, fields.u32()?));
            let header = Self { extent: Extent { offset, length: fields.u32()? }, synced: fields.u32()? };
            let is_intact = fields.u32()? == crc32fast::hash(&bytes[..28]) && place == (segment, offset);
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
        let (mut records, mut offset) = (Vec::new(), start + BATCH_HEADER_BYTES);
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
    pub kind: Kind,
    pub extent: Extent,
    pub body: &'a [u8],
}

impl<'a> RawRecord<'a> {
    /// `bytes` begin at `offset`.
    pub fn decode(segment: u64, offset: u32, bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (sum, length, kind) = (fields.u32()?, fields.u32()?, Kind::from_byte(*fields.0.first()?)?);
        let body = bytes.get(RECORD_HEADER_BYTES as usize..length as usize)?;
        let is_intact = sum == checksum(segment, offset, &bytes[4..length as usize]);
        is_intact.then_some(Self { kind, extent: Extent { offset, length }, body })
    }

    /// The payload of a data record. Its claims replace the contents of `claims`.
    pub fn data(&self, claims: &mut Vec<LaneEntry>) -> Option<&'a [u8]> {
        claims.clear();
        let mut fields = Fields(self.body);
        for _ in 0..fields.u32().filter(|_| self.kind == Kind::Data)? {
            claims.push(fields.claim()?);
        }
        Some(fields.0)
    }

    pub fn settlements(&self) -> Option<Vec<Settlement>> {
        let (mut fields, mut settlements) = (Fields(self.body), Vec::new());
        while !fields.0.is_empty() {
            settlements.push(Settlement { stream: fields.stream()?, seqs: fields.seqs()?, weight_left: fields.u64()? });
        }
        Some(settlements)
    }
}

pub struct Settlement {
    pub stream: LaneId,
    pub seqs: Range<u64>,
    /// The weight of the stream at the end of the batch.
    pub weight_left: u64,
}

impl Settlement {
    pub const BYTES: usize = 40;

    pub fn encode(&self, body: &mut BytesMut) {
        put_stream(body, self.stream);
        [self.seqs.start, self.seqs.end, self.weight_left].into_iter().for_each(|field| body.put_u64_le(field));
    }
}
