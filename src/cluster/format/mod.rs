//! The bytes that a member of a cluster stores and sends.
//!
//! The types in this folder define those bytes: [postcard](https://postcard.jamesmunns.com/wire-format) writes the
//! fields of a struct in their order here, and a variant as its position here. The types in memory can therefore be
//! renamed, reordered or extended without changing a byte.
//!
//! What has been released is never edited. A new variant goes at the end of its enum, marked with the next
//! [`FormatLevel`], and a cluster uses it only once every member has that level. `tests/fixtures/formats` has samples of each
//! level.

#[macro_use]
mod macros;

mod basic;
mod catalog;
mod letters;
mod log;
#[cfg(test)]
mod tests;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::catalog::FormatLevel;

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("{0}")]
    Syntax(#[from] postcard::Error),
    #[error("it is not {0}")]
    Invalid(&'static str),
    #[error("it has format level {0}, which this version of springhare does not know")]
    UnknownLevel(FormatLevel),
}

/// A type in memory that has a counterpart in this folder.
pub trait Encodable: Sized {
    type Format: Serialize + DeserializeOwned;

    fn to_format(&self) -> Self::Format;

    fn from_format(format: Self::Format) -> Result<Self, FormatError>;

    /// The lowest level at which a node can decode this value.
    fn level(&self) -> FormatLevel {
        FormatLevel::FIRST
    }
}

pub fn encode(value: &impl Encodable) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

pub fn encode_into(value: &impl Encodable, bytes: &mut Vec<u8>) {
    postcard::to_io(&value.to_format(), bytes).expect("a vector takes any number of bytes");
}

pub fn decode<T: Encodable>(bytes: &[u8]) -> Result<T, FormatError> {
    match decode_prefix(bytes)? {
        (value, []) => Ok(value),
        _ => Err(FormatError::Invalid("a single value")),
    }
}

/// Also returns the bytes that follow the value.
pub fn decode_prefix<T: Encodable>(bytes: &[u8]) -> Result<(T, &[u8]), FormatError> {
    let (format, rest) = postcard::take_from_bytes(bytes)?;
    Ok((T::from_format(format)?, rest))
}

/// For `#[serde(with = "format")]` on a field of a JSON document.
pub fn serialize<S: Serializer>(value: &impl Encodable, out: S) -> Result<S::Ok, S::Error> {
    value.to_format().serialize(out)
}

/// The counterpart of [`serialize`].
pub fn deserialize<'de, D: Deserializer<'de>, T: Encodable>(input: D) -> Result<T, D::Error> {
    T::from_format(Deserialize::deserialize(input)?).map_err(serde::de::Error::custom)
}
