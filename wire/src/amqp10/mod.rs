//! AMQP 1.0: its type system, frames, performatives and message sections, as the OASIS standard defines them.

mod composite;
pub mod condition;
mod encoder;
mod error;
pub mod frame;
mod performative;
mod sasl;
mod sections;
mod terminus;
#[cfg(test)]
mod tests;
mod value;

pub use composite::{Field, Symbol};
pub use encoder::{Compound, Encode, ValueBuf, put_array, put_binary_head, put_descriptor, put_list, put_map};
pub use error::Malformed;
pub use frame::{Frame, FrameKind};
pub use performative::{
    Attach, Begin, Close, DeliveryState, Detach, Disposition, End, Error, Flow, Modified, Open, Performative, Rejected,
    Role, SenderSettleMode, Transfer,
};
pub use sasl::{SaslChallenge, SaslFrame, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse};
pub use sections::{BodyKind, Header, MessageProperties, Sections, section};
pub use terminus::{Source, Target, TargetOrCoordinator};
pub use value::{Array, Described, List, Map, Value};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";

/// How many lists, maps, arrays and described values may lie inside one another, the outermost included.
pub const VALUE_DEPTH: usize = 32;
/// The longest array of elements that take no bytes, such as nulls. Any other count is bounded by the bytes received.
pub const EMPTY_ELEMENTS: u32 = 64;
