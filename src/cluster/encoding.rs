//! Turns values into the bytes that a member stores and sends, and back.
//!
//! The bytes themselves are defined in `format`, which implements [`Encodable`] for the types of all other modules.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::catalog::FormatLevel;
use crate::store::{LaneEntry, LaneId, RecordNote, Store};

/// Why stored or received bytes cannot be decoded.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("{0}")]
    Syntax(#[from] postcard::Error),
    #[error("it is not {0}")]
    Invalid(&'static str),
    #[error("it has format level {0}, which this version of springhare does not know")]
    UnknownLevel(FormatLevel),
}

/// A type in memory that has a counterpart in `format`.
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

pub fn encode_into(value: &impl Encodable, memory: impl io::Write) {
    postcard::to_io(&value.to_format(), memory).expect("memory takes any number of bytes");
}

pub fn decode<T: Encodable>(bytes: &[u8]) -> Result<T, FormatError> {
    match decode_prefix(bytes)? {
        (value, []) => Ok(value),
        _ => Err(FormatError::Invalid("a single value")),
    }
}

/// Decodes the value at the start of `bytes`, and returns it with the bytes that follow it.
pub fn decode_prefix<T: Encodable>(bytes: &[u8]) -> Result<(T, &[u8]), FormatError> {
    let (format, rest) = postcard::take_from_bytes(bytes)?;
    Ok((T::from_format(format)?, rest))
}

/// Makes `value` the only live record of a lane.
pub fn replace_record(lane_id: LaneId, value: &impl Encodable, store: &mut Store) {
    let seq = store.reserve(lane_id);
    store.append(&[LaneEntry { lane_id, seq, weight: 0, note: RecordNote::new() }], &[&encode(value)]);
    store.settle(lane_id, 0..seq, 0);
}

/// For `#[serde(with = "format")]` on a field of a JSON document.
pub fn serialize<S: Serializer>(value: &impl Encodable, out: S) -> Result<S::Ok, S::Error> {
    value.to_format().serialize(out)
}

/// The counterpart of [`serialize`].
pub fn deserialize<'de, D: Deserializer<'de>, T: Encodable>(input: D) -> Result<T, D::Error> {
    T::from_format(Deserialize::deserialize(input)?).map_err(serde::de::Error::custom)
}
