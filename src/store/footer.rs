//! The last batch of a sealed segment: pages that say where each lane's records are, a directory of the pages, and
//! a trailer at the very end of the file that points to the directory.

use bytes::{BufMut, Bytes, BytesMut};

use super::format::{
    BLOCK_BYTES, BatchBuilder, Extent, FieldReader, RECORD_HEADER_BYTES, RawRecord, RecordKind, put_lane_id,
};
use super::record::LaneId;

const PAGE_ENTRIES: usize = 512;
const ENTRY_BYTES: u32 = 12;
pub const TRAILER_BYTES: u32 = RECORD_HEADER_BYTES + 12;

/// The location of the record that one lane entry refers to.
#[derive(Clone, Copy, Debug)]
pub struct IndexEntry {
    pub seq: u64,
    pub extent: Extent,
    /// The record's length, divided among its lane entries.
    pub share_bytes: u32,
}

impl IndexEntry {
    pub fn new(seq: u64, extent: Extent, lane_entries: usize) -> Self {
        Self { seq, extent, share_bytes: extent.length.div_ceil(lane_entries as u32) }
    }
}

/// The directory's description of one index page.
pub struct PageListing {
    pub lane_id: LaneId,
    pub first_seq: u64,
    /// The last seq, less the first.
    pub span: u32,
    pub offset: u32,
    pub entries: u32,
    pub share_bytes: u32,
}

impl PageListing {
    pub fn extent(&self) -> Extent {
        Extent { offset: self.offset, length: RECORD_HEADER_BYTES + self.entries * ENTRY_BYTES }
    }

    fn decode(fields: &mut FieldReader) -> Option<Self> {
        Some(Self {
            lane_id: fields.lane_id()?,
            first_seq: fields.u64()?,
            span: fields.u32()?,
            offset: fields.u32()?,
            entries: fields.u32().filter(|entries| (1..=PAGE_ENTRIES as u32).contains(entries))?,
            share_bytes: fields.u32()?,
        })
    }
}

/// The last record of a sealed segment, which locates its footer.
#[derive(Clone, Copy, Debug)]
pub struct FooterTrailer {
    pub footer_offset: u32,
    pub directory_offset: u32,
    /// The size against which the live bytes are measured to tell how much of the segment is garbage.
    pub full_bytes: u32,
}

impl FooterTrailer {
    pub fn decode(segment: u64, offset: u32, bytes: &[u8]) -> Option<Self> {
        let mut fields = body(RecordKind::Trailer, segment, offset, bytes)?;
        Some(Self { footer_offset: fields.u32()?, directory_offset: fields.u32()?, full_bytes: fields.u32()? })
    }
}

/// The list of a sealed segment's index pages.
pub struct FooterDirectory {
    /// By lane, then by seq.
    pub listings: Vec<PageListing>,
    pub trailer: FooterTrailer,
}

impl FooterDirectory {
    pub fn decode(segment: u64, trailer: FooterTrailer, bytes: &[u8]) -> Option<Self> {
        let mut fields = body(RecordKind::Directory, segment, trailer.directory_offset, bytes)?;
        let mut listings = Vec::new();
        while !fields.0.is_empty() {
            listings.push(PageListing::decode(&mut fields)?);
        }
        Some(Self { listings, trailer })
    }
}

/// The seq and extent of each entry of an index page, or `None` if the page is damaged.
pub fn decode_page(
    segment: u64,
    offset: u32,
    first_seq: u64,
    bytes: &[u8],
) -> Option<impl Iterator<Item = (u64, Extent)>> {
    let mut fields = body(RecordKind::Page, segment, offset, bytes)?;
    Some(std::iter::from_fn(move || {
        Some((first_seq.checked_add(fields.u32()?.into())?, Extent { offset: fields.u32()?, length: fields.u32()? }))
    }))
}

fn body(kind: RecordKind, segment: u64, offset: u32, bytes: &[u8]) -> Option<FieldReader<'_>> {
    RawRecord::decode(segment, offset, bytes)
        .filter(|record| record.kind == kind)
        .map(|record| FieldReader(record.body))
}

/// Encodes a segment's footer.
pub struct FooterBuilder {
    batch: BatchBuilder,
    listings: Vec<PageListing>,
    /// The encoded entries of the latest page.
    page: Vec<[[u8; 4]; 3]>,
}

impl FooterBuilder {
    pub fn new(segment: u64, offset: u32, buffer: BytesMut) -> Self {
        Self { batch: BatchBuilder::new(segment, offset, buffer), listings: Vec::new(), page: Vec::new() }
    }

    /// Adds the index pages of one lane. `entries` must be in order of seq.
    pub fn add(&mut self, lane_id: LaneId, mut entries: &[IndexEntry]) {
        while let Some(&IndexEntry { seq: first_seq, .. }) = entries.first() {
            let near = entries.partition_point(|entry| entry.seq - first_seq <= u32::MAX.into());
            let (page, rest) = entries.split_at(near.min(PAGE_ENTRIES));
            entries = rest;
            self.page.clear();
            self.page.extend(page.iter().map(|entry| {
                [(entry.seq - first_seq) as u32, entry.extent.offset, entry.extent.length].map(u32::to_le_bytes)
            }));
            let encoded = self.page.as_flattened().as_flattened();
            self.batch.reserve(RECORD_HEADER_BYTES as usize + encoded.len());
            let extent = self.batch.put(RecordKind::Page, |body| body.extend_from_slice(encoded));
            self.listings.push(PageListing {
                lane_id,
                first_seq,
                span: (page[page.len() - 1].seq - first_seq) as u32,
                offset: extent.offset,
                entries: page.len() as u32,
                share_bytes: page.iter().map(|entry| entry.share_bytes).sum(),
            });
        }
    }

    pub fn finish(mut self, full_bytes: u32, synced: u32) -> (Bytes, FooterDirectory) {
        let directory = self.batch.put(RecordKind::Directory, |body| {
            for listing in &self.listings {
                put_lane_id(body, listing.lane_id);
                body.put_u64_le(listing.first_seq);
                let fields = [listing.span, listing.offset, listing.entries, listing.share_bytes];
                body.extend_from_slice(fields.map(u32::to_le_bytes).as_flattened());
            }
        });
        let unpadded = self.batch.end() + RECORD_HEADER_BYTES + TRAILER_BYTES;
        let padding = unpadded.next_multiple_of(BLOCK_BYTES) - unpadded;
        self.batch.put(RecordKind::Padding, |body| body.put_bytes(0, padding as usize));
        let trailer =
            FooterTrailer { footer_offset: self.batch.offset(), directory_offset: directory.offset, full_bytes };
        let fields = [trailer.footer_offset, trailer.directory_offset, full_bytes];
        self.batch.put(RecordKind::Trailer, |body| body.extend_from_slice(fields.map(u32::to_le_bytes).as_flattened()));
        (self.batch.finish(synced), FooterDirectory { listings: self.listings, trailer })
    }
}
