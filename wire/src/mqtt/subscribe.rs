//! SUBSCRIBE, UNSUBSCRIBE and their acknowledgements.

use super::field::{PutField, ReadField};
use super::{PacketError, PacketKind, Properties, PropertyHolder, Qos, ReasonCode, Version, topic};
use crate::codec::{Reader, Writer};

const QOS: u8 = 0x03;
const NO_LOCAL: u8 = 0x04;
const RETAIN_AS_PUBLISHED: u8 = 0x08;
const RESERVED: u8 = 0xc0;

/// When a subscription gets the retained messages that match it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum RetainHandling {
    #[default]
    Always = 0,
    IfNew = 1,
    Never = 2,
}

/// Versions before 5.0 have only the QoS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SubscriptionOptions {
    pub qos: Qos,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retain_handling: RetainHandling,
}

impl SubscriptionOptions {
    pub fn from_byte(byte: u8) -> Result<Self, PacketError> {
        if byte & RESERVED != 0 {
            return Err(PacketError::ReservedOptions);
        }
        let handlings = [RetainHandling::Always, RetainHandling::IfNew, RetainHandling::Never];
        Ok(Self {
            qos: Qos::from_number(byte & QOS).ok_or(PacketError::BadOptions)?,
            no_local: byte & NO_LOCAL != 0,
            retain_as_published: byte & RETAIN_AS_PUBLISHED != 0,
            retain_handling: *handlings.get(usize::from(byte >> 4)).ok_or(PacketError::BadOptions)?,
        })
    }

    pub fn byte(self) -> u8 {
        self.qos.number()
            | (u8::from(self.no_local) * NO_LOCAL)
            | (u8::from(self.retain_as_published) * RETAIN_AS_PUBLISHED)
            | ((self.retain_handling as u8) << 4)
    }
}

impl From<Qos> for SubscriptionOptions {
    fn from(qos: Qos) -> Self {
        Self { qos, ..Self::default() }
    }
}

/// The filters of a SUBSCRIBE with their options, as they are on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscriptions<'a>(&'a [u8]);

impl<'a> Subscriptions<'a> {
    /// Replaces the contents of `buffer` with `list`, and views it.
    pub fn write<'f>(buffer: &'a mut Vec<u8>, list: impl IntoIterator<Item = (&'f str, SubscriptionOptions)>) -> Self {
        buffer.clear();
        for (filter, options) in list {
            buffer.string(filter);
            buffer.push(options.byte());
        }
        Self(buffer)
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a str, SubscriptionOptions)> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Self::read_one(&mut reader, Version::V5).ok())
    }

    fn read_one(reader: &mut Reader<'a>, version: Version) -> Result<(&'a str, SubscriptionOptions), PacketError> {
        let (filter, byte) = (reader.string()?, reader.u8()?);
        if version != Version::V5 && byte & !QOS != 0 {
            return Err(PacketError::ReservedOptions);
        }
        let options = SubscriptionOptions::from_byte(byte)?;
        if options.no_local && filter.starts_with(topic::SHARE_PREFIX) {
            return Err(PacketError::NoLocalOnShared);
        }
        Ok((filter, options))
    }
}

/// The filters of an UNSUBSCRIBE, as they are on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filters<'a>(&'a [u8]);

impl<'a> Filters<'a> {
    /// Replaces the contents of `buffer` with `filters`, and views them.
    pub fn write<'f>(buffer: &'a mut Vec<u8>, filters: impl IntoIterator<Item = &'f str>) -> Self {
        buffer.clear();
        for filter in filters {
            buffer.string(filter);
        }
        Self(buffer)
    }

    pub fn iter(self) -> impl Iterator<Item = &'a str> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || reader.string().ok())
    }
}

/// Returns the rest of a packet if it is a list of at least one item, each of which `read_item` accepts.
fn read_list<'a, T>(
    mut reader: Reader<'a>,
    kind: PacketKind,
    read_item: impl Fn(&mut Reader<'a>) -> Result<T, PacketError>,
) -> Result<&'a [u8], PacketError> {
    let list = reader.rest();
    while !reader.rest().is_empty() {
        read_item(&mut reader)?;
    }
    if list.is_empty() { Err(PacketError::EmptyList(kind)) } else { Ok(list) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscribe<'a> {
    pub packet_id: u16,
    pub properties: Properties<'a>,
    pub subscriptions: Subscriptions<'a>,
}

impl<'a> Subscribe<'a> {
    pub(super) fn read(mut reader: Reader<'a>, version: Version) -> Result<Self, PacketError> {
        let packet_id = reader.packet_id()?;
        let properties = Properties::read(&mut reader, version, PropertyHolder::Subscribe)?;
        let list = read_list(reader, PacketKind::Subscribe, |reader| Subscriptions::read_one(reader, version))?;
        Ok(Self { packet_id, properties, subscriptions: Subscriptions(list) })
    }

    pub(super) fn put(&self, version: Version, out: &mut Vec<u8>) {
        out.u16(self.packet_id);
        self.properties.put(version, out);
        if version == Version::V5 {
            return out.extend_from_slice(self.subscriptions.0);
        }
        for (filter, options) in self.subscriptions.iter() {
            out.string(filter);
            out.push(options.qos.number());
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsubscribe<'a> {
    pub packet_id: u16,
    pub properties: Properties<'a>,
    pub filters: Filters<'a>,
}

impl<'a> Unsubscribe<'a> {
    pub(super) fn read(mut reader: Reader<'a>, version: Version) -> Result<Self, PacketError> {
        let packet_id = reader.packet_id()?;
        let properties = Properties::read(&mut reader, version, PropertyHolder::Unsubscribe)?;
        let list = read_list(reader, PacketKind::Unsubscribe, Reader::string)?;
        Ok(Self { packet_id, properties, filters: Filters(list) })
    }

    pub(super) fn put(&self, version: Version, out: &mut Vec<u8>) {
        out.u16(self.packet_id);
        self.properties.put(version, out);
        out.extend_from_slice(self.filters.0);
    }
}

/// A SUBACK or an UNSUBACK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubAck<'a> {
    pub packet_id: u16,
    pub properties: Properties<'a>,
    /// The [`ReasonCode::number`] for each filter. Before 5.0, a SUBACK has 0x80 for every failure and an UNSUBACK has
    /// no codes.
    pub codes: &'a [u8],
}

impl<'a> SubAck<'a> {
    pub fn reason_codes(&self) -> impl Iterator<Item = ReasonCode> + use<'a> {
        self.codes.iter().map(|number| ReasonCode::from_number(*number).unwrap_or(ReasonCode::UnspecifiedError))
    }

    pub(super) fn read(mut reader: Reader<'a>, version: Version, kind: PacketKind) -> Result<Self, PacketError> {
        let packet_id = reader.packet_id()?;
        let properties = Properties::read(&mut reader, version, PropertyHolder::Ack)?;
        if version != Version::V5 && kind == PacketKind::UnsubAck {
            reader.finish()?;
            return Ok(Self { packet_id, properties, codes: &[] });
        }
        let codes = read_list(reader, kind, |reader| {
            let code = ReasonCode::in_packet(kind, reader.u8()?)?;
            let exists = version == Version::V5 || code.suback_return_code() == code.number();
            if exists { Ok(()) } else { Err(PacketError::BadReasonCode(kind, code.number())) }
        })?;
        Ok(Self { packet_id, properties, codes })
    }

    pub(super) fn put(&self, version: Version, kind: PacketKind, out: &mut Vec<u8>) {
        out.u16(self.packet_id);
        self.properties.put(version, out);
        if version == Version::V5 {
            out.extend_from_slice(self.codes);
        } else if kind == PacketKind::SubAck {
            out.extend(self.reason_codes().map(ReasonCode::suback_return_code));
        }
    }
}
