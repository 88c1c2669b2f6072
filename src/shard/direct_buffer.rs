//! The memory from which a log's direct writes are made.
//!
//! A direct write hands the disk one piece for each run of physical pages. So the bytes are first copied into one huge
//! page. On a virtual disk, synced writes of 640 KiB reached 690 MB/s from a huge page and 340 MB/s from small pages.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use memmap2::{Advice, MmapMut};
use rustix::thread::disable_transparent_huge_pages;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Takes no memory before its first use.
#[derive(Default)]
pub struct DirectBuffer(Option<Arc<MmapMut>>);

/// Keeps the mapping alive for as long as a write uses a part of it.
struct MappedRange(Arc<MmapMut>, Range<usize>);

impl AsRef<[u8]> for MappedRange {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl DirectBuffer {
    /// A copy of as much of `bytes` as fits, at an address that suits a direct write.
    pub fn fill(&mut self, bytes: &[u8]) -> io::Result<Bytes> {
        let unused = self.0.take().and_then(Arc::into_inner);
        let mut mapping = unused.map_or_else(map_huge_page, Ok)?;
        let (start, length) = (huge_page_offset(&mapping), bytes.len().min(HUGE_PAGE_BYTES));
        mapping[start..start + length].copy_from_slice(&bytes[..length]);
        let mapping = self.0.insert(Arc::new(mapping));
        Ok(Bytes::from_owner(MappedRange(Arc::clone(mapping), start..start + length)))
    }
}

/// A mapping with room for one aligned huge page. The kernel gives small pages if it has no huge one.
fn map_huge_page() -> io::Result<MmapMut> {
    /// The allocator has turned huge pages off for the whole process, because they inflate its resident size. They are
    /// on only while this lock is held.
    static HUGE_PAGES_ARE_ON: Mutex<()> = Mutex::new(());

    let mut mapping = MmapMut::map_anon(2 * HUGE_PAGE_BYTES)?;
    let start = huge_page_offset(&mapping);
    let _guard = HUGE_PAGES_ARE_ON.lock();
    if mapping.advise(Advice::HugePage).is_ok() && disable_transparent_huge_pages(false).is_ok() {
        // The first write to a page decides its size.
        mapping[start] = 1;
        std::hint::black_box(&mapping);
        disable_transparent_huge_pages(true)?;
    }
    Ok(mapping)
}

fn huge_page_offset(mapping: &MmapMut) -> usize {
    mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_is_used_again_but_never_while_a_write_has_it() {
        let mut buffer = DirectBuffer::default();
        let first = buffer.fill(&vec![1; HUGE_PAGE_BYTES + 1]).unwrap();
        let second = buffer.fill(&[2; 10]).unwrap();
        assert_eq!((&first[..], &second[..]), (&vec![1; HUGE_PAGE_BYTES][..], &[2; 10][..]));
        let address = second.as_ptr().addr();
        drop(second);
        assert_eq!((buffer.fill(&[3]).unwrap().as_ptr().addr(), address % HUGE_PAGE_BYTES), (address, 0));
    }
}
