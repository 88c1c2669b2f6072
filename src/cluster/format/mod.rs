//! The bytes that a member of a cluster stores and sends.
//!
//! The types in this folder define those bytes: [postcard](https://postcard.jamesmunns.com/wire-format) writes the
//! fields of a struct in their order here, and a variant as its position here. The types in memory can therefore be
//! renamed, reordered or extended without changing a byte.
//!
//! What has been released is never edited. A new variant goes at the end of its enum, marked with the next
//! [`FormatLevel`](crate::catalog::FormatLevel), and a cluster uses it only once every member has that level.
//! `tests/fixtures/formats` has samples of each level.

#[macro_use]
mod macros;

mod basic;
mod catalog;
mod log;
mod mqtt;
mod peer_messages;
mod streams;
#[cfg(test)]
mod tests;

pub use super::encoding::{Encodable, FormatError, decode, deserialize, encode, serialize};
