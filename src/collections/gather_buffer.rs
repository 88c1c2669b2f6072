//! Bytes for a gathering write: short runs are copied into one buffer, and long ones stay where they are.

use bytes::Bytes;

/// A sequence of bytes that shares its long runs with their owners.
#[derive(Debug, Default)]
pub struct GatherBuffer {
    copied: Vec<u8>,
    /// The shared runs, each with the number of copied bytes that come before it.
    shared: Vec<(usize, Bytes)>,
    shared_bytes: usize,
}

impl GatherBuffer {
    /// A shorter run is cheap to copy, and could keep a much larger buffer alive if it were shared.
    pub const LEAST_SHARED_BYTES: usize = 32 << 10;

    pub fn len(&self) -> usize {
        self.copied.len() + self.shared_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that have been copied. What is pushed onto them comes after all shared runs so far.
    pub fn copied(&mut self) -> &mut Vec<u8> {
        &mut self.copied
    }

    /// Adds `run`, without a copy if it is long.
    pub fn share(&mut self, run: &Bytes) {
        if run.len() < Self::LEAST_SHARED_BYTES {
            self.copied.extend_from_slice(run);
        } else {
            self.shared_bytes += run.len();
            self.shared.push((self.copied.len(), run.clone()));
        }
    }

    pub fn append(&mut self, other: &Self) {
        let before = self.copied.len();
        self.shared.extend(other.shared.iter().map(|(position, run)| (before + position, run.clone())));
        self.shared_bytes += other.shared_bytes;
        self.copied.extend_from_slice(&other.copied);
    }

    /// All bytes, in order. Some of the slices may be empty.
    pub fn slices(&self) -> Vec<&[u8]> {
        let mut slices = Vec::with_capacity(2 * self.shared.len() + 1);
        let mut start = 0;
        for (position, run) in &self.shared {
            slices.extend([&self.copied[start..*position], run]);
            start = *position;
        }
        slices.push(&self.copied[start..]);
        slices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copied_and_shared_runs_keep_their_order() {
        let long = Bytes::from(vec![b'-'; GatherBuffer::LEAST_SHARED_BYTES]);
        let [mut first, mut second] = [(); 2].map(|()| GatherBuffer::default());
        first.share(&"one".into());
        second.copied().extend(b"two");
        second.share(&long);
        second.copied().extend(b"three");
        first.append(&second);
        assert_eq!(first.slices(), [b"onetwo", &long[..], b"three"]);
        assert_eq!((first.slices()[1].as_ptr(), first.len()), (long.as_ptr(), long.len() + 11));
    }
}
