//! Users and their passwords.

use std::fmt;

use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::id::Name;

const SALT_BYTES: usize = 4;

/// A user of the internal authentication back end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct User {
    pub name: Name,
    pub password: Password,
    pub tags: Vec<Name>,
    pub max_connections: Option<u64>,
    /// RabbitMQ's `max-channels` limit.
    pub max_sessions: Option<u64>,
}

impl User {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own.as_str() == tag)
    }
}

/// RabbitMQ's password hashing algorithms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum PasswordHashing {
    #[default]
    Sha256,
    Sha512,
    /// Only users that were created before RabbitMQ 3.6 have this.
    Md5,
}

impl PasswordHashing {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Sha256, Self::Sha512, Self::Md5].into_iter().find(|hashing| hashing.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "rabbit_password_hashing_sha256",
            Self::Sha512 => "rabbit_password_hashing_sha512",
            Self::Md5 => "rabbit_password_hashing_md5",
        }
    }
}

/// A salted password hash in RabbitMQ's format. The default value matches no password.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Password {
    pub hashing: PasswordHashing,
    /// The salt, followed by the digest of the salt and the password.
    pub hash: Vec<u8>,
}

impl Password {
    pub fn new(password: &[u8], salt: [u8; SALT_BYTES], hashing: PasswordHashing) -> Self {
        let salted = [&salt, password].concat();
        let digest = match hashing {
            PasswordHashing::Sha256 => Sha256::digest(salted).to_vec(),
            PasswordHashing::Sha512 => Sha512::digest(salted).to_vec(),
            PasswordHashing::Md5 => Md5::digest(salted).to_vec(),
        };
        Self { hashing, hash: [&salt, &digest[..]].concat() }
    }

    /// Whether `password` is right, compared in constant time. An empty password is never right.
    pub fn is(&self, password: &[u8]) -> bool {
        let salt = self.hash.first_chunk().copied().unwrap_or_default();
        bool::from(Self::new(password, salt, self.hashing).hash.ct_eq(&self.hash)) && !password.is_empty()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    #[test]
    fn a_hash_that_rabbitmq_exported_takes_its_password_and_no_other() {
        let hash = BASE64_STANDARD.decode("e2GMxMsvl4iifKD/ueWci0qJQHMzpcAsXogiqgkJ04SOZuMn").unwrap();
        let password = Password { hashing: PasswordHashing::Sha256, hash };
        assert!(password.is(b"guest") && !password.is(b"Guest"));
    }

    #[test]
    fn a_user_without_a_password_cannot_log_in_with_an_empty_one() {
        assert!(!Password::default().is(b""));
    }
}
