//! Users and their passwords.

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::id::Name;

#[derive(Clone)]
pub struct User {
    pub name: Name,
    /// Whether the user may connect from this host alone.
    pub loopback_only: bool,
    salt: [u8; 4],
    digest: [u8; 32],
}

impl User {
    /// The user that every new broker has. Its password is public, so its salt may be.
    pub(super) fn guest() -> Self {
        let salt = [0; 4];
        Self { name: "guest".into(), loopback_only: true, salt, digest: digest(salt, b"guest") }
    }

    pub fn has_password(&self, password: &[u8]) -> bool {
        digest(self.salt, password).ct_eq(&self.digest).into()
    }
}

fn digest(salt: [u8; 4], password: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(salt).chain_update(password).finalize().into()
}
