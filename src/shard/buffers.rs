//! The buffers that io_uring receives into. They belong to the shard, so an idle connection holds none.
//!
//! The kernel picks one when data arrives. What it filled is split off as shared `Bytes` for messages to point into,
//! and the rest is offered again at the end of the turn: whole, if by then no message is left in it.
//!
//! The kernel takes them in turn, so a shard offers only as many as it has needed lately. A few stay in the
//! processor's cache, where all of them would not.

use std::collections::VecDeque;
use std::io;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use bytes::{Bytes, BytesMut};
use io_uring::Submitter;
use io_uring::types::BufRingEntry;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

pub const GROUP: u16 = 0;
/// The most reads in one turn. A power of two, as the kernel demands.
pub const COUNT: u16 = 32;
/// The fewest that are offered.
const MIN_COUNT: usize = 2;
/// The most that one connection is read in one turn.
const BUFFER_BYTES: usize = 256 << 10;
/// A smaller rest is not worth a read.
const MIN_BYTES: usize = 64 << 10;
/// How many used-up buffers are watched, to be used again when their messages are gone.
const RETIRED: usize = 16;

pub struct Buffers {
    /// Shared with the kernel, and never unmapped.
    ring: NonNull<BufRingEntry>,
    tail: u16,
    /// By buffer id. Never dropped: closing a ring does not wait for the kernel to be done with them.
    offered: ManuallyDrop<Vec<BytesMut>>,
    /// The ids that are not in the ring. The last has been filled most recently.
    resting: Vec<u16>,
    /// How many the ring should have.
    wanted: usize,
    retired: VecDeque<BytesMut>,
}

impl Buffers {
    pub fn register(submitter: &Submitter<'_>) -> io::Result<Self> {
        let (size, access) = (usize::from(COUNT) * size_of::<BufRingEntry>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: A new anonymous mapping touches no existing memory. It is zeroed and page-aligned, as the kernel
        // wants the ring, and it stays mapped for the life of the process.
        let ring = unsafe {
            let ring = mmap_anonymous(std::ptr::null_mut(), size, access, MapFlags::PRIVATE)?;
            submitter.register_buf_ring_with_flags(ring as u64, COUNT, GROUP, 0)?;
            NonNull::new_unchecked(ring.cast())
        };
        let offered = ManuallyDrop::new((0..COUNT).map(|_| BytesMut::with_capacity(BUFFER_BYTES)).collect());
        let mut buffers =
            Self { ring, tail: 0, offered, resting: (0..COUNT).collect(), wanted: 0, retired: VecDeque::new() };
        buffers.offer();
        Ok(buffers)
    }

    /// # Safety
    /// A completion must have said that the kernel wrote `length` bytes to the buffer `id`.
    pub unsafe fn take(&mut self, id: u16, length: usize) -> Bytes {
        self.resting.push(id);
        let buffer = &mut self.offered[usize::from(id)];
        // SAFETY: The kernel has initialised that many bytes, within the capacity that it was offered.
        unsafe { buffer.set_len(length) };
        buffer.split().freeze()
    }

    /// Fills up the ring: generously after a turn that has emptied it, and else a little less each time.
    pub fn offer(&mut self) {
        let count = usize::from(COUNT);
        let wanted = if self.resting.len() == count { 4 * self.wanted } else { self.wanted - 1 };
        self.wanted = wanted.clamp(MIN_COUNT, count);
        while count - self.resting.len() < self.wanted
            && let Some(id) = self.resting.pop()
        {
            let buffer = &mut self.offered[usize::from(id)];
            if !buffer.try_reclaim(BUFFER_BYTES) && buffer.capacity() < MIN_BYTES {
                let free = self.retired.iter_mut().position(|retired| retired.try_reclaim(BUFFER_BYTES));
                let fresh = free.and_then(|index| self.retired.remove(index));
                self.retired.push_front(std::mem::replace(
                    buffer,
                    fresh.unwrap_or_else(|| BytesMut::with_capacity(BUFFER_BYTES)),
                ));
                self.retired.truncate(RETIRED);
            }
            // SAFETY: The index is within the ring. The ring has an entry for every buffer and this buffer is not in
            // it, so the entry at the tail is not one that the kernel has yet to read.
            let entry = unsafe { self.ring.add(usize::from(self.tail % COUNT)).as_mut() };
            entry.set_addr(buffer.as_mut_ptr() as u64);
            entry.set_len(buffer.capacity() as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
        }
        // SAFETY: The tail is an aligned field of the mapped ring, which only this thread writes.
        unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.ring.as_ptr()).cast_mut()) }
            .store(self.tail, Ordering::Release);
    }
}
