//! MQTT 3.1, 3.1.1 and 5.0.
//!
//! | To | Use |
//! |---|---|
//! | Learn the size of a packet from its first bytes | [`FixedHeader::parse`] |
//! | Split input into packets | [`RawPacket::parse`] |
//! | Read the first packet, which names the version | [`Connect::decode`], [`Connect::version_of`] |
//! | Read or write any packet | [`Packet`] |
//! | Read or write the packets of the hot path | [`Publish`], [`PublishHead`], [`Ack`] |
//! | Read or write the properties of 5.0 | [`Properties`], [`Property`] |
//! | Check and match topics | [`topic`] |
//!
//! The decoder enforces the rules on the form of a packet that hold whoever sends it. Its caller checks topic names and
//! filters, and whether the peer may send that kind of packet. The encoder leaves out what a version cannot carry.

mod connect;
mod error;
mod field;
mod fixed_header;
mod packet;
mod properties;
mod publish;
mod reason_code;
mod subscribe;
#[cfg(test)]
mod tests;
pub mod topic;
mod version;

pub use connect::{ConnAck, Connect, Will};
pub use error::PacketError;
pub use field::{MAX_STRING_SIZE, MAX_VARINT};
pub use fixed_header::{FixedHeader, MAX_PACKET_SIZE, PacketKind, RawPacket};
pub use packet::{Packet, Reason};
pub use properties::{Properties, Property, PropertyHolder};
pub use publish::{Ack, AckKind, Publish, PublishHead, Qos};
pub use reason_code::ReasonCode;
pub use subscribe::{Filters, RetainHandling, SubAck, Subscribe, SubscriptionOptions, Subscriptions, Unsubscribe};
pub use version::Version;
