//! Why bytes are not a valid MQTT packet.

use super::{PacketKind, ReasonCode};
use crate::DecodeError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PacketError {
    #[error("a packet of {size} bytes is larger than the limit of {limit}")]
    TooLarge { size: u32, limit: u32 },
    #[error("a field runs past the end of its packet")]
    Truncated,
    #[error("bytes follow the last field of a packet")]
    TrailingBytes,
    #[error("a variable byte integer has more than four bytes, or more than its value needs")]
    BadVarint,
    #[error("a string is not valid UTF-8")]
    NotUtf8,
    #[error("a string contains the null character")]
    NullCharacter,
    #[error("packet type {0} is reserved")]
    ReservedType(u8),
    #[error("{0} has invalid flags")]
    BadFlags(PacketKind),
    #[error("the first packet is {0}, not CONNECT")]
    NotConnect(PacketKind),
    #[error("CONNECT does not name the protocol MQTT")]
    UnknownProtocol,
    #[error("protocol level {0} is not supported")]
    UnsupportedVersion(u8),
    #[error("CONNECT sets the QoS or the retain flag of a will, but has no will")]
    WillFlagsWithoutWill,
    #[error("CONNECT has a password but no user name")]
    PasswordWithoutUserName,
    #[error("QoS 3 does not exist")]
    BadQos,
    #[error("a PUBLISH with QoS 0 is marked as a duplicate")]
    DuplicateAtQos0,
    #[error("a packet identifier is 0")]
    ZeroPacketId,
    #[error("a PUBLISH has neither a topic nor a topic alias")]
    NoTopic,
    #[error("a topic alias is 0")]
    ZeroTopicAlias,
    #[error("unknown property {0:#04x}")]
    UnknownProperty(u8),
    #[error("property {0:#04x} does not belong in this packet")]
    MisplacedProperty(u8),
    #[error("property {0:#04x} is repeated")]
    RepeatedProperty(u8),
    #[error("property {0:#04x} has a value that is not allowed")]
    BadPropertyValue(u8),
    #[error("authentication data comes without an authentication method")]
    NoAuthenticationMethod,
    #[error("{0} cannot have the reason code {1:#04x}")]
    BadReasonCode(PacketKind, u8),
    #[error("{0} has an empty list")]
    EmptyList(PacketKind),
    #[error("a subscription sets reserved bits of its options")]
    ReservedOptions,
    #[error("a subscription asks for QoS 3 or for retain handling 3")]
    BadOptions,
    #[error("a shared subscription has the option No Local")]
    NoLocalOnShared,
}

impl PacketError {
    /// The code with which MQTT 5.0 closes a connection for this error.
    pub fn reason_code(self) -> ReasonCode {
        match self {
            Self::TooLarge { .. } => ReasonCode::PacketTooLarge,
            Self::UnknownProtocol | Self::UnsupportedVersion(_) => ReasonCode::UnsupportedProtocolVersion,
            Self::ZeroTopicAlias => ReasonCode::TopicAliasInvalid,
            Self::NotConnect(_)
            | Self::DuplicateAtQos0
            | Self::ZeroPacketId
            | Self::NoTopic
            | Self::RepeatedProperty(_)
            | Self::BadPropertyValue(_)
            | Self::NoAuthenticationMethod
            | Self::BadReasonCode(..)
            | Self::EmptyList(_)
            | Self::BadOptions
            | Self::NoLocalOnShared => ReasonCode::ProtocolError,
            _ => ReasonCode::MalformedPacket,
        }
    }
}

impl From<DecodeError> for PacketError {
    /// The MQTT codec uses only those methods of [`Reader`](crate::codec::Reader) that fail for too few or too many bytes.
    #[inline]
    fn from(error: DecodeError) -> Self {
        if error == DecodeError::TrailingBytes { Self::TrailingBytes } else { Self::Truncated }
    }
}
