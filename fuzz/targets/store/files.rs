//! A log's files, and edits to them. It knows as much of `docs/storage.md` as it takes to make checksums.

use std::ops::Range;

use springhare::store::{Disk, DiskOperation, FileName, MemoryDisk};
use springhare_fuzz::Choices;

const BLOCK_BYTES: usize = 4096;
const BATCH_HEADER_BYTES: usize = 32;
const PADDING: u8 = 6;

#[derive(Clone)]
pub struct LogFiles {
    segments: Vec<(u64, Vec<u8>)>,
    /// The batch headers and records, each with the index of its segment.
    parts: Vec<(usize, Range<usize>)>,
    /// Whether an edit got a matching checksum, which no fault of a disk would produce.
    pub has_new_checksum: bool,
}

impl LogFiles {
    pub fn read(disk: &mut MemoryDisk) -> Self {
        let mut files = Self { segments: Vec::new(), parts: Vec::new(), has_new_checksum: false };
        for (file, length) in disk.list().unwrap() {
            let FileName::Segment(id) = file else { continue };
            let bytes = disk.perform(DiskOperation::Read { file, offset: 0, length: length as usize }).unwrap();
            files.parts.extend(parts(&bytes).into_iter().map(|part| (files.segments.len(), part)));
            files.segments.push((id, bytes.into()));
        }
        assert!(files.segments.len() > 2, "the sample broker must fill several segments");
        files
    }

    pub fn write(&self) -> MemoryDisk {
        let mut disk = MemoryDisk::new(0);
        for (id, bytes) in self.segments.iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let file = FileName::Segment(*id);
            disk.perform(DiskOperation::Create(file)).unwrap();
            disk.perform(DiskOperation::Write { file, offset: 0, bytes: bytes.clone().into() }).unwrap();
        }
        disk
    }

    pub fn edit(&mut self, choices: &mut Choices<'_>) {
        let (index, part) = self.parts[choices.below(self.parts.len())].clone();
        let (id, bytes) = &mut self.segments[index];
        let offset = part.start;
        let at = choices.below(part.len());
        let Some(part) = bytes.get_mut(part) else { return };
        match choices.below(32) {
            31 => return bytes.truncate(choices.pick(&[offset + at, offset, 0])),
            0..10 => part[at] = part[at].wrapping_add(choices.pick(&[1, 255, 2, 16, 128])),
            10..16 => part[at..].iter_mut().take(choices.pick(&[1, 4, 8])).for_each(|byte| *byte = 0xff),
            16..20 => part[at..].iter_mut().take(choices.pick(&[1, 4, 8])).for_each(|byte| *byte = 0),
            _ => part[at..].iter_mut().zip(choices.bytes(16)).for_each(|(byte, new)| *byte = *new),
        }
        if choices.below(8) < 7 {
            update_checksum(*id, offset, part);
            self.has_new_checksum = true;
        }
    }
}

fn parts(bytes: &[u8]) -> Vec<Range<usize>> {
    let number = |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize;
    let mut parts = Vec::new();
    let mut batch = 0;
    while bytes[batch..].starts_with(b"SHLG") {
        let mut record = batch + BATCH_HEADER_BYTES;
        let end = batch + number(batch + 20);
        parts.push(batch..record);
        while record < end {
            if bytes[record + 8] != PADDING {
                parts.push(record..record + number(record + 4));
            }
            record += number(record + 4);
        }
        batch = end.next_multiple_of(BLOCK_BYTES);
    }
    parts
}

fn update_checksum(segment: u64, offset: usize, part: &mut [u8]) {
    if offset.is_multiple_of(BLOCK_BYTES) && part.len() == BATCH_HEADER_BYTES {
        let sum = crc32fast::hash(&part[..28]);
        part[28..].copy_from_slice(&sum.to_le_bytes());
    } else {
        let mut hasher =
            crc32fast::Hasher::new_with_initial((segment as u32).wrapping_mul(0x9e37_79b1) ^ offset as u32);
        hasher.update(&part[4..]);
        part[..4].copy_from_slice(&hasher.finalize().to_le_bytes());
    }
}
