//! The names that the broker makes up for queues and consumers.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::id::Name;

/// Makes names that nobody can guess without the seed, and serial numbers.
pub struct NameGenerator {
    seed: [u8; 32],
    count: u64,
}

impl NameGenerator {
    pub fn new(seed: [u8; 32]) -> Self {
        Self { seed, count: 0 }
    }

    /// Gives out serial numbers that no other shard of a cluster has, now or after a restart.
    pub(crate) fn for_cluster(seed: [u8; 32]) -> Self {
        let start = Sha256::digest(seed).first_chunk().copied().map_or(0, u64::from_le_bytes);
        Self { seed, count: start >> 2 }
    }

    pub fn serial(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    pub(crate) fn generate(&mut self, prefix: &str) -> Name {
        format!("{prefix}{}", URL_SAFE_NO_PAD.encode(&self.next_digest()[..16])).as_str().into()
    }

    /// A number that also differs from those of other nodes and of earlier runs.
    pub(crate) fn random(&mut self) -> u64 {
        self.next_digest().first_chunk().copied().map_or(0, u64::from_le_bytes)
    }

    fn next_digest(&mut self) -> [u8; 32] {
        Sha256::new().chain_update(self.seed).chain_update(self.serial().to_le_bytes()).finalize().into()
    }
}
