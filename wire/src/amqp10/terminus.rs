//! The two ends of a link.

use super::composite::{FieldReader, composites, read_descriptor};
use super::{DeliveryState, Encode, Field, Malformed, Map, Symbol, Value, put_descriptor, put_list};
use crate::codec::Reader;

const COORDINATOR: u8 = 0x30;

composites! {
    Source<'a> = 0x28 {
        address: Option<&'a str>,
        /// 0 for nothing, 1 for the configuration, and 2 for the unsettled state too.
        durable: Option<u32>,
        expiry_policy: Option<Symbol<'a>>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Option<Map<'a>>,
        distribution_mode: Option<Symbol<'a>>,
        filter: Option<Map<'a>>,
        default_outcome: Option<DeliveryState<'a>>,
        outcomes: Value<'a>,
        capabilities: Value<'a>,
    }
    Target<'a> = 0x29 {
        address: Option<&'a str>,
        durable: Option<u32>,
        expiry_policy: Option<Symbol<'a>>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Option<Map<'a>>,
        capabilities: Value<'a>,
    }
}

/// A link that controls transactions has a coordinator in place of a target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetOrCoordinator<'a> {
    Target(Target<'a>),
    Coordinator,
}

impl<'a> Field<'a> for TargetOrCoordinator<'a> {
    fn read_after(code: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        match read_descriptor(code, reader)? {
            Target::DESCRIPTOR => Target::read_fields(reader).map(Self::Target),
            COORDINATOR => FieldReader::new(reader).map(|_| Self::Coordinator),
            _ => Err(Malformed::WrongDescriptor),
        }
    }
}

impl Encode for TargetOrCoordinator<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Target(target) => target.encode(out),
            Self::Coordinator => {
                put_descriptor(out, COORDINATOR);
                put_list(out, |_| {});
            }
        }
    }
}
