//! The buffers that io_uring receives into. They belong to the shard, so an idle connection holds none.
//!
//! The kernel picks a buffer when data arrives. The filled part is split off as shared `Bytes` for messages to point
//! into. The rest is offered again at the end of the turn, or the whole buffer if no message points into it by then.
//!
//! The kernel uses the offered buffers in rotation, so a shard offers only as many as it has needed lately. A few
//! buffers stay in the processor's cache, where all of them would not.

use std::io;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use bytes::{Bytes, BytesMut};
use io_uring::Submitter;
use io_uring::types::BufRingEntry;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use super::buffer_recycler::{BUFFER_BYTES, BufferRecycler, READS_PER_TURN};

/// The id of the buffer group from which the kernel picks a buffer for each read.
pub const GROUP: u16 = 0;
/// The number of buffers.
const COUNT: u16 = READS_PER_TURN;
/// The fewest buffers that are offered.
const MIN_COUNT: usize = 2;
/// How many replaced buffers are kept, to be used again once their messages are gone.
const RETIRED: usize = 16;

/// A shard's receive buffers, and the ring through which it offers them to the kernel.
pub struct ReceiveBuffers {
    /// The ring is shared with the kernel, and never unmapped.
    ring: NonNull<BufRingEntry>,
    tail: u16,
    /// The buffers by id. They are never dropped, because closing an io_uring does not wait for the kernel to be done
    /// with them.
    offered: ManuallyDrop<Vec<BytesMut>>,
    /// The ids of the buffers that are not in the ring, with the most recently filled one last.
    unoffered: Vec<u16>,
    /// How many buffers the ring should have.
    wanted: usize,
    recycler: BufferRecycler,
}

impl ReceiveBuffers {
    pub fn register(submitter: &Submitter<'_>) -> io::Result<Self> {
        let size = usize::from(COUNT) * size_of::<BufRingEntry>();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: A new anonymous mapping touches no existing memory. It is zeroed and page-aligned, as the kernel
        // wants the ring, and it stays mapped for the life of the process.
        let ring = unsafe {
            let ring = mmap_anonymous(std::ptr::null_mut(), size, access, MapFlags::PRIVATE)?;
            submitter.register_buf_ring_with_flags(ring as u64, COUNT, GROUP, 0)?;
            NonNull::new_unchecked(ring.cast())
        };
        let offered = ManuallyDrop::new((0..COUNT).map(|_| BytesMut::with_capacity(BUFFER_BYTES)).collect());
        let recycler = BufferRecycler::new(RETIRED);
        let mut buffers = Self { ring, tail: 0, offered, unoffered: (0..COUNT).collect(), wanted: 0, recycler };
        buffers.offer();
        Ok(buffers)
    }

    /// Splits off the bytes that the kernel has received into a buffer.
    ///
    /// # Safety
    ///
    /// A completion must have said that the kernel wrote `length` bytes to the buffer `id`.
    pub unsafe fn take(&mut self, id: u16, length: usize) -> Bytes {
        self.unoffered.push(id);
        let buffer = &mut self.offered[usize::from(id)];
        // SAFETY: The kernel has initialised that many bytes, within the capacity that it was offered.
        unsafe { buffer.set_len(length) };
        buffer.split().freeze()
    }

    /// Refills the ring. After a turn that used up all its buffers it gets four times as many, and otherwise one fewer.
    pub fn offer(&mut self) {
        let count = usize::from(COUNT);
        let wanted = if self.unoffered.len() == count { 4 * self.wanted } else { self.wanted - 1 };
        self.wanted = wanted.clamp(MIN_COUNT, count);
        while count - self.unoffered.len() < self.wanted
            && let Some(id) = self.unoffered.pop()
        {
            let buffer = &mut self.offered[usize::from(id)];
            self.recycler.make_room(buffer);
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
