//! The ways in which talking to a broker can fail.

use std::io;

use crate::mqtt::{Packet, PacketError, PacketKind, Properties, Property, ReasonCode};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("the broker does not speak MQTT: {0}")]
    Malformed(#[from] PacketError),
    /// A CONNACK, a SUBACK or a DISCONNECT that tells of a failure. `text` is its Reason String, or else what its code means.
    #[error("the broker sent {kind} with the code {:#04x}: {text}", code.number())]
    Refused { kind: PacketKind, code: ReasonCode, text: String },
    #[error("the broker sent an unexpected {0}")]
    Unexpected(PacketKind),
    #[error("the broker did not answer in time")]
    NoReply,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ClientError {
    /// The error for a packet that the client did not expect. It carries the broker's reason, if there is one.
    pub fn unexpected(packet: &Packet<'_>) -> Self {
        let reason = match packet {
            Packet::ConnAck(ack) if ack.code.is_error() => Some((ack.code, ack.properties)),
            Packet::SubAck(ack) => ack.reason_codes().find(|code| code.is_error()).map(|code| (code, ack.properties)),
            Packet::Disconnect(reason) => Some((reason.code, reason.properties)),
            _ => None,
        };
        let kind = packet.kind();
        reason.map_or(Self::Unexpected(kind), |(code, properties)| Self::Refused {
            kind,
            code,
            text: reason_string(properties).unwrap_or_else(|| code.to_string()),
        })
    }
}

fn reason_string(properties: Properties<'_>) -> Option<String> {
    properties.iter().find_map(|property| match property {
        Property::ReasonString(text) => Some(text.into()),
        _ => None,
    })
}
