//! The properties of MQTT 5.0.

use std::fmt;

use super::field::{PutField, ReadField, varint_size};
use super::{PacketError, Version, topic};
use crate::codec::{Reader, Writer};

/// What a list of properties belongs to, which decides the properties that it may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PropertyHolder {
    Connect,
    Will,
    ConnAck,
    Publish,
    /// PUBACK, PUBREC, PUBREL, PUBCOMP, SUBACK and UNSUBACK.
    Ack,
    Subscribe,
    Unsubscribe,
    Disconnect,
    Auth,
}

/// Each row has the identifier, the name, the type, its form on the wire, and what may hold the property.
macro_rules! properties {
    ($($id:literal $variant:ident($type:ty) $form:ident [$($holder:ident)*],)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Property<'a> {
            $($variant($type),)*
            /// A name and a value. Any list may have any number of them.
            User(&'a str, &'a str),
        }

        impl<'a> Property<'a> {
            pub fn id(&self) -> u8 {
                match self {
                    $(Self::$variant(_) => $id,)*
                    Self::User(..) => USER_PROPERTY,
                }
            }

            /// Appends the property to a list that [`Properties::new`] can then view.
            pub fn put(&self, out: &mut Vec<u8>) {
                out.push(self.id());
                match *self {
                    $(Self::$variant(value) => properties!(@put $form, out, value),)*
                    Self::User(name, value) => {
                        out.string(name);
                        out.string(value);
                    }
                }
            }

            fn read(reader: &mut Reader<'a>) -> Result<Self, PacketError> {
                match reader.u8()? {
                    $($id => Ok(Self::$variant(properties!(@read $form, reader, $id))),)*
                    USER_PROPERTY => Ok(Self::User(reader.string()?, reader.string()?)),
                    unknown => Err(PacketError::UnknownProperty(unknown)),
                }
            }

            fn is_allowed_in(&self, holder: PropertyHolder) -> bool {
                match self {
                    $(Self::$variant(_) => matches!(holder, $(PropertyHolder::$holder)|*),)*
                    Self::User(..) => true,
                }
            }
        }
    };
    (@put flag, $out:ident, $value:ident) => { $out.push($value.into()) };
    (@put varint, $out:ident, $value:ident) => { $out.varint($value as usize) };
    (@put $form:ident, $out:ident, $value:ident) => { $out.$form($value) };
    (@read flag, $reader:ident, $id:literal) => {
        bool::try_from($reader.u8()?).map_err(|_| PacketError::BadPropertyValue($id))?
    };
    (@read $form:ident, $reader:ident, $id:literal) => { $reader.$form()? };
}

const AUTHENTICATION_METHOD: u8 = 0x15;
const AUTHENTICATION_DATA: u8 = 0x16;
const USER_PROPERTY: u8 = 0x26;

properties! {
    0x01 PayloadIsUtf8(bool) flag [Publish Will],
    0x02 MessageExpiryInterval(u32) u32 [Publish Will],
    0x03 ContentType(&'a str) string [Publish Will],
    0x08 ResponseTopic(&'a str) string [Publish Will],
    0x09 CorrelationData(&'a [u8]) binary [Publish Will],
    0x0B SubscriptionIdentifier(u32) varint [Publish Subscribe],
    0x11 SessionExpiryInterval(u32) u32 [Connect ConnAck Disconnect],
    0x12 AssignedClientIdentifier(&'a str) string [ConnAck],
    0x13 ServerKeepAlive(u16) u16 [ConnAck],
    0x15 AuthenticationMethod(&'a str) string [Connect ConnAck Auth],
    0x16 AuthenticationData(&'a [u8]) binary [Connect ConnAck Auth],
    0x17 RequestProblemInformation(bool) flag [Connect],
    0x18 WillDelayInterval(u32) u32 [Will],
    0x19 RequestResponseInformation(bool) flag [Connect],
    0x1A ResponseInformation(&'a str) string [ConnAck],
    0x1C ServerReference(&'a str) string [ConnAck Disconnect],
    0x1F ReasonString(&'a str) string [ConnAck Ack Disconnect Auth],
    0x21 ReceiveMaximum(u16) u16 [Connect ConnAck],
    0x22 TopicAliasMaximum(u16) u16 [Connect ConnAck],
    0x23 TopicAlias(u16) u16 [Publish],
    0x24 MaximumQos(u8) u8 [ConnAck],
    0x25 RetainAvailable(bool) flag [ConnAck],
    0x27 MaximumPacketSize(u32) u32 [Connect ConnAck],
    0x28 WildcardSubscriptionAvailable(bool) flag [ConnAck],
    0x29 SubscriptionIdentifiersAvailable(bool) flag [ConnAck],
    0x2A SharedSubscriptionAvailable(bool) flag [ConnAck],
}

impl Property<'_> {
    fn check_value(&self) -> Result<(), PacketError> {
        let bad_value = Err(PacketError::BadPropertyValue(self.id()));
        match self {
            Self::TopicAlias(0) => Err(PacketError::ZeroTopicAlias),
            Self::SubscriptionIdentifier(0) | Self::ReceiveMaximum(0) | Self::MaximumPacketSize(0) => bad_value,
            Self::MaximumQos(2..) => bad_value,
            Self::ResponseTopic(name) if topic::check_name(name).is_err() => bad_value,
            _ => Ok(()),
        }
    }

    fn may_repeat_in(&self, holder: PropertyHolder) -> bool {
        matches!((self, holder), (Self::User(..), _) | (Self::SubscriptionIdentifier(_), PropertyHolder::Publish))
    }
}

/// A list of properties as it is on the wire, without the length in front.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a>(&'a [u8]);

impl<'a> Properties<'a> {
    pub const NONE: Self = Self(&[]);

    /// Views what [`Property::put`] wrote, or the bytes of a list that was checked before.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Views `bytes` if they are a valid list for `holder`.
    pub fn checked(bytes: &'a [u8], holder: PropertyHolder) -> Result<Self, PacketError> {
        let (mut reader, mut seen) = (Reader::new(bytes), 0_u64);
        while !reader.rest().is_empty() {
            let property = Property::read(&mut reader)?;
            let id = property.id();
            if !property.is_allowed_in(holder) {
                return Err(PacketError::MisplacedProperty(id));
            }
            if seen & 1 << id != 0 && !property.may_repeat_in(holder) {
                return Err(PacketError::RepeatedProperty(id));
            }
            property.check_value()?;
            seen |= 1 << id;
        }
        if seen & 1 << AUTHENTICATION_DATA != 0 && seen & 1 << AUTHENTICATION_METHOD == 0 {
            return Err(PacketError::NoAuthenticationMethod);
        }
        Ok(Self(bytes))
    }

    /// Replaces the contents of `buffer` with `properties`, and views them.
    pub fn write<'p>(buffer: &'a mut Vec<u8>, properties: impl IntoIterator<Item = Property<'p>>) -> Self {
        buffer.clear();
        for property in properties {
            property.put(buffer);
        }
        Self(buffer)
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = Property<'a>> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Property::read(&mut reader).ok())
    }

    /// Reads a list with its length. Versions before 5.0 have neither.
    #[inline]
    pub(super) fn read(reader: &mut Reader<'a>, version: Version, holder: PropertyHolder) -> Result<Self, PacketError> {
        match if version == Version::V5 { reader.varint()? } else { 0 } {
            0 => Ok(Self::NONE),
            size => Self::checked(reader.take(size as usize)?, holder),
        }
    }

    #[inline]
    pub(super) fn put(self, version: Version, out: &mut Vec<u8>) {
        if version == Version::V5 {
            out.varint(self.0.len());
            out.extend_from_slice(self.0);
        }
    }

    /// The bytes that [`Self::put`] writes.
    #[inline]
    pub(super) fn size(self, version: Version) -> usize {
        if version == Version::V5 { varint_size(self.0.len()) + self.0.len() } else { 0 }
    }
}

impl fmt::Debug for Properties<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
