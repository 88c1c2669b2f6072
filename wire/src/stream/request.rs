//! Every request of a client and its response, declared once. Decoding and encoding come from this table.

use super::{
    BrokerAddress, CommandVersions, Field, List, OffsetSpecification, ResponseCode, StreamMetadata, StringMap,
};
use crate::codec::{DecodeError, Reader};

/// Declares the requests, each with its key, its name, its fields after the correlation id, and the fields of its
/// response after the code. A field in square brackets is left out when it is empty.
macro_rules! requests {
    ($(
        $key:literal $name:ident { $($field:ident: $type:ty),* } $([$last:ident: $last_type:ty])?
        -> { $($value:ident: $value_type:ty),* } $([$last_value:ident: $last_value_type:ty])?;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum RequestKind {
            $($name = $key,)*
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Request<'a> {
            $($name { $($field: $type,)* $($last: $last_type)? },)*
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Response<'a> {
            $($name { $($value: $value_type,)* $($last_value: $last_value_type)? },)*
        }

        impl RequestKind {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// The response whose fields are zero or empty, which is the one that goes with a code of an error.
            pub fn empty_response(self) -> Response<'static> {
                match self {
                    $(Self::$name => Response::$name {
                        $($value: Default::default(),)* $($last_value: Default::default())?
                    },)*
                }
            }
        }

        variants!(Request $($name { $($field)* } $([$last])?)*);
        variants!(Response $($name { $($value)* } $([$last_value])?)*);
    };
}

/// Implements the reading and writing of an enum that has a variant for each [`RequestKind`].
macro_rules! variants {
    ($enum:ident $($name:ident { $($field:ident)* } $([$last:ident])?)*) => {
        impl<'a> $enum<'a> {
            pub fn kind(&self) -> RequestKind {
                match self {
                    $(Self::$name { .. } => RequestKind::$name,)*
                }
            }

            pub(super) fn read(kind: RequestKind, reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                Ok(match kind {
                    $(RequestKind::$name => Self::$name {
                        $($field: Field::read(reader)?,)*
                        $($last: if reader.rest().is_empty() { Default::default() } else { Field::read(reader)? })?
                    },)*
                })
            }

            pub(super) fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name { $($field,)* $($last)? } => {
                        $($field.put(out);)*
                        $(if !$last.is_empty() {
                            $last.put(out);
                        })?
                    })*
                }
            }
        }
    };
}

requests! {
    1 DeclarePublisher { publisher_id: u8, reference: &'a str, stream: &'a str } -> {};
    5 QueryPublisherSequence { reference: &'a str, stream: &'a str } -> { sequence: u64 };
    6 DeletePublisher { publisher_id: u8 } -> {};
    7 Subscribe { subscription_id: u8, stream: &'a str, offset: OffsetSpecification, credit: u16 }
        [properties: StringMap<'a>] -> {};
    11 QueryOffset { reference: &'a str, stream: &'a str } -> { offset: u64 };
    12 Unsubscribe { subscription_id: u8 } -> {};
    13 Create { stream: &'a str, arguments: StringMap<'a> } -> {};
    14 Delete { stream: &'a str } -> {};
    15 Metadata { streams: List<'a, &'a str> }
        -> { brokers: List<'a, BrokerAddress<'a>>, streams: List<'a, StreamMetadata<'a>> };
    17 PeerProperties { properties: StringMap<'a> } -> { properties: StringMap<'a> };
    18 SaslHandshake {} -> { mechanisms: List<'a, &'a str> };
    19 SaslAuthenticate { mechanism: &'a str, data: &'a [u8] } -> {} [challenge: &'a [u8]];
    21 Open { vhost: &'a str } -> {} [properties: StringMap<'a>];
    22 Close { code: ResponseCode, reason: &'a str } -> {};
    24 Route { routing_key: &'a str, super_stream: &'a str } -> { streams: List<'a, &'a str> };
    25 Partitions { super_stream: &'a str } -> { streams: List<'a, &'a str> };
    27 ExchangeCommandVersions { commands: List<'a, CommandVersions> } -> { commands: List<'a, CommandVersions> };
    28 StreamStats { stream: &'a str } -> { stats: List<'a, (&'a str, i64)> };
    29 CreateSuperStream {
        name: &'a str, partitions: List<'a, &'a str>, binding_keys: List<'a, &'a str>, arguments: StringMap<'a>
    } -> {};
    30 DeleteSuperStream { name: &'a str } -> {};
}

impl RequestKind {
    pub fn from_key(key: u16) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| *kind as u16 == key)
    }

    /// Whether the response has a code. That of Metadata has one for each stream instead.
    pub(super) fn has_code(self) -> bool {
        self != Self::Metadata
    }
}
