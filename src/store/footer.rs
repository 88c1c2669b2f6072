//! The last batch of a sealed segment: pages that say where each stream's records are, a directory of the pages, and
//! a trailer at the very end of the file that points to the directory.

use bytes::{BufMut, Bytes, BytesMut};

use super::format::{BLOCK_BYTES, BatchBuilder, Extent, Fields, Kind, RECORD_HEADER_BYTES, RawRecord, put_stream};
use super::record::LaneId;

const PAGE_ENTRIES: usize = 512;
const ENTRY_BYTES: u32 = 12;
pub const TRAILER_BYTES: u32 = RECORD_HEADER_BYTES + 12;

/// Where one claim's record is.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub seq: u64,
    pub extent: Extent,
    /// The record's length, divided among its claims.
    pub share_bytes: u32,
}

impl Entry {
    pub fn new(seq: u64, extent: Extent, claims: usize) -> Self {
        Self { seq, extent, share_bytes: extent.length.div_ceil(claims as u32) }
    }
}

/// What the directory says of a page.
pub struct Listing {
    pub stream: LaneId,
    pub first_seq: u64,
    /// The last seq, less the first.
    pub span: u32,
    pub offset: u32,
    pub entries: u32,
    pub share_bytes: u32,
}

impl Listing {
    pub fn extent(&self) -> Extent {
        Extent { offset: self.offset, length: RECORD_HEADER_BYTES + self.entries * ENTRY_BYTES }
    }

    fn decode(fields: &mut Fields) -> Option<Self> {
        Some(Self {
            stream: fields.stream()?,
            first_seq: fields.u64()?,
            span: fields.u32()?,
            offset: fields.u32()?,
            entries: fields.u32().filter(|entries| (1..=PAGE_ENTRIES as u32).contains(entries))?,
            share_bytes: fields.u32()?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Trailer {
    pub footer_offset: u32,
    pub directory_offset: u32,
    /// What the live bytes are measured against to tell how much is garbage.
    pub full_bytes: u32,
}

impl Trailer {
    pub fn decode(segment: u64, offset: u32, bytes: &[u8]) -> Option<Self> {
        let mut fields = body(Kind::Trailer, segment, offset, bytes)?;
        Some(Self { footer_offset: fields.u32()?, directory_offset: fields.u32()?, full_bytes: fields.u32()? })
    }
}

pub struct Directory {
    /// By stream, then by seq.
    pub listings: Vec<Listing>,
    pub trailer: Trailer,
}

impl Directory {
    pub fn decode(segment: u64, trailer: Trailer, bytes: &[u8]) -> Option<Self> {
        let mut fields = body(Kind::Directory, segment, trailer.directory_offset, bytes)?;
        let mut listings = Vec::new();
        while !fields.0.is_empty() {
            listings.push(Listing::decode(&mut fields)?);
        }
        Some(Self { listings, trailer })
    }
}

pub fn decode_page(
    segment: u64,
    offset: u32,
    first_seq: u64,
    bytes: &[u8],
) -> Option<impl Iterator<Item = (u64, Extent)>> {
    let mut fields = body(Kind::Page, segment, offset, bytes)?;
    Some(std::iter::from_fn(move || {
        Some((first_seq.checked_add(fields.u32()?.into())?, Extent { offset: fields.u32()?, length: fields.u32()? }))
    }))
}

fn body(kind: Kind, segment: u64, offset: u32, bytes: &[u8]) -> Option<Fields<'_>> {
    RawRecord::decode(segment, offset, bytes).filter(|record| record.kind == kind).map(|record| Fields(record.body))
}

pub struct FooterBuilder {
    batch: BatchBuilder,
    listings: Vec<Listing>,
}

impl FooterBuilder {
    pub fn new(segment: u64, offset: u32) -> Self {
        Self { batch: BatchBuilder::new(segment, offset, BytesMut::new()), listings: Vec::new() }
    }

    pub fn add(&mut self, stream: LaneId, mut entries: &[Entry]) {
        while let Some(&Entry { seq: first_seq, .. }) = entries.first() {
            let near = entries.partition_point(|entry| entry.seq - first_seq <= u32::MAX.into());
            let page;
            (page, entries) = entries.split_at(near.min(PAGE_ENTRIES));
            let extent = self.batch.put(Kind::Page, |body| {
                for entry in page {
                    let fields = [(entry.seq - first_seq) as u32, entry.extent.offset, entry.extent.length];
                    body.extend_from_slice(fields.map(u32::to_le_bytes).as_flattened());
                }
            });
            self.listings.push(Listing {
                stream,
                first_seq,
                span: (page[page.len() - 1].seq - first_seq) as u32,
                offset: extent.offset,
                entries: page.len() as u32,
                share_bytes: page.iter().map(|entry| entry.share_bytes).sum(),
            });
        }
    }

    pub fn finish(mut self, full_bytes: u32, synced: u32) -> (Bytes, Directory) {
        let directory = self.batch.put(Kind::Directory, |body| {
            for listing in &self.listings {
                put_stream(body, listing.stream);
                body.put_u64_le(listing.first_seq);
                let fields = [listing.span, listing.offset, listing.entries, listing.share_bytes];
                body.extend_from_slice(fields.map(u32::to_le_bytes).as_flattened());
            }
        });
        let unpadded = self.batch.end() + RECORD_HEADER_BYTES + TRAILER_BYTES;
        let padding = unpadded.next_multiple_of(BLOCK_BYTES) - unpadded;
        self.batch.put(Kind::Padding, |body| body.put_bytes(0, padding as usize));
        let trailer = Trailer { footer_offset: self.batch.offset(), directory_offset: directory.offset, full_bytes };
        let fields = [trailer.footer_offset, trailer.directory_offset, full_bytes];
        self.batch.put(Kind::Trailer, |body| body.extend_from_slice(fields.map(u32::to_le_bytes).as_flattened()));
        (self.batch.finish(synced), Directory { listings: self.listings, trailer })
    }
}
