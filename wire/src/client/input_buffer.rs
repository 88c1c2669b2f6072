//! The bytes that a client has received and not yet decoded. Frames are read in place, and once the buffer has its size
//! nothing is allocated.

use std::io::{self, Read};

/// The size of the buffer at the first read, unless more was reserved.
const FIRST_BUFFER_BYTES: usize = 8 << 10;

#[derive(Debug, Default)]
pub struct InputBuffer {
    /// `bytes[start..end]` has been received and not yet decoded. A decoder advances `start`.
    pub(super) bytes: Vec<u8>,
    pub(super) start: usize,
    pub(super) end: usize,
}

impl InputBuffer {
    /// Grows the buffer to at least `capacity` bytes.
    pub fn reserve(&mut self, capacity: usize) {
        if self.bytes.len() < capacity {
            // Unlike `resize`, this leaves the pages untouched until they are needed.
            let mut bytes = vec![0; capacity];
            bytes[..self.end].copy_from_slice(&self.bytes[..self.end]);
            self.bytes = bytes;
        }
    }

    /// Adds bytes that the caller has received.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.discard_decoded();
        let end = self.end + bytes.len();
        if end > self.bytes.len() {
            self.reserve(end.next_power_of_two());
        }
        self.bytes[self.end..end].copy_from_slice(bytes);
        self.end = end;
    }

    /// Reads once, straight into the buffer, and returns the number of bytes. The buffer grows only if it is full.
    pub fn read_from(&mut self, source: &mut impl Read) -> io::Result<usize> {
        self.discard_decoded();
        if self.is_full() {
            self.reserve(FIRST_BUFFER_BYTES.max(2 * self.end));
        }
        let count = source.read(&mut self.bytes[self.end..])?;
        self.end += count;
        Ok(count)
    }

    fn discard_decoded(&mut self) {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
    }

    /// Whether the last read filled the buffer, so that the source may have more.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.end == self.bytes.len()
    }

    /// The bytes that have been received and not yet decoded.
    #[inline]
    pub fn unparsed(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }
}
