//! CONNECT and CONNACK.

use super::field::{PutField, ReadField};
use super::fixed_header::put_packet;
use super::{PacketError, PacketKind, Properties, PropertyHolder, Qos, RawPacket, ReasonCode, Version};
use crate::codec::{Reader, Writer};

const RESERVED: u8 = 0x01;
const CLEAN_START: u8 = 0x02;
const WILL: u8 = 0x04;
const WILL_QOS: u8 = 0x18;
const WILL_RETAIN: u8 = 0x20;
const PASSWORD: u8 = 0x40;
const USER_NAME: u8 = 0x80;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Will<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub qos: Qos,
    pub retain: bool,
    pub properties: Properties<'a>,
}

impl<'a> Will<'a> {
    fn read(reader: &mut Reader<'a>, version: Version, flags: u8) -> Result<Option<Self>, PacketError> {
        if flags & WILL == 0 {
            let has_stray_flags = flags & (WILL_QOS | WILL_RETAIN) != 0 && version != Version::V31;
            return if has_stray_flags { Err(PacketError::WillFlagsWithoutWill) } else { Ok(None) };
        }
        Ok(Some(Self {
            qos: Qos::from_number((flags & WILL_QOS) >> 3).ok_or(PacketError::BadQos)?,
            retain: flags & WILL_RETAIN != 0,
            properties: Properties::read(reader, version, PropertyHolder::Will)?,
            topic: reader.string()?,
            payload: reader.binary()?,
        }))
    }

    fn flags(&self) -> u8 {
        WILL | (self.qos.number() << 3) | (u8::from(self.retain) * WILL_RETAIN)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connect<'a> {
    pub version: Version,
    pub client_id: &'a str,
    /// Versions before 5.0 call it Clean Session.
    pub clean_start: bool,
    /// In seconds. 0 turns it off.
    pub keep_alive: u16,
    pub user_name: Option<&'a str>,
    pub password: Option<&'a [u8]>,
    pub will: Option<Will<'a>>,
    pub properties: Properties<'a>,
}

impl<'a> Connect<'a> {
    /// A CONNECT with a clean start and nothing else.
    pub fn new(version: Version, client_id: &'a str) -> Self {
        let (user_name, password, will, properties) = (None, None, None, Properties::NONE);
        Self { version, client_id, clean_start: true, keep_alive: 0, user_name, password, will, properties }
    }

    /// The version that a CONNECT names, even if the rest of the packet is malformed. A refusal is encoded in it.
    pub fn version_of(raw: RawPacket<'_>) -> Result<Version, PacketError> {
        if raw.kind() != PacketKind::Connect {
            return Err(PacketError::NotConnect(raw.kind()));
        }
        let mut reader = Reader::new(raw.body);
        let (name, level) = (reader.binary()?, reader.u8()?);
        let is_named = |version: &Version| version.protocol_name().as_bytes() == name;
        if !Version::ALL.iter().any(is_named) {
            return Err(PacketError::UnknownProtocol);
        }
        Version::from_level(level).filter(is_named).ok_or(PacketError::UnsupportedVersion(level))
    }

    /// Decodes the first packet of a connection, whatever its kind.
    pub fn decode(raw: RawPacket<'a>) -> Result<Self, PacketError> {
        let version = Self::version_of(raw)?;
        let mut reader = raw.open(version)?;
        reader.take(2 + version.protocol_name().len() + 1)?;
        let (flags, keep_alive) = (reader.u8()?, reader.u16()?);
        if flags & RESERVED != 0 && version != Version::V31 {
            return Err(PacketError::BadFlags(PacketKind::Connect));
        }
        if flags & (USER_NAME | PASSWORD) == PASSWORD && version != Version::V5 {
            return Err(PacketError::PasswordWithoutUserName);
        }
        let properties = Properties::read(&mut reader, version, PropertyHolder::Connect)?;
        let client_id = reader.string()?;
        let will = Will::read(&mut reader, version, flags)?;
        // MQTT 3.1 lets a packet end before the credentials that its flags announce.
        let has =
            |flag, reader: Reader<'_>| flags & flag != 0 && (version != Version::V31 || !reader.rest().is_empty());
        let user_name = has(USER_NAME, reader).then(|| reader.string()).transpose()?;
        let password = has(PASSWORD, reader).then(|| reader.binary()).transpose()?;
        reader.finish()?;
        let clean_start = flags & CLEAN_START != 0;
        Ok(Self { version, client_id, clean_start, keep_alive, user_name, password, will, properties })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let flags = (u8::from(self.clean_start) * CLEAN_START)
            | self.will.map_or(0, |will| will.flags())
            | self.password.map_or(0, |_| PASSWORD)
            | self.user_name.map_or(0, |_| USER_NAME);
        put_packet(out, PacketKind::Connect, |out| {
            out.string(self.version.protocol_name());
            out.extend_from_slice(&[self.version.level(), flags]);
            out.u16(self.keep_alive);
            self.properties.put(self.version, out);
            out.string(self.client_id);
            if let Some(will) = &self.will {
                will.properties.put(self.version, out);
                out.string(will.topic);
                out.binary(will.payload);
            }
            if let Some(user_name) = self.user_name {
                out.string(user_name);
            }
            if let Some(password) = self.password {
                out.binary(password);
            }
        });
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnAck<'a> {
    /// MQTT 3.1 cannot carry it.
    pub session_present: bool,
    /// Versions before 5.0 get the nearest of their return codes.
    pub code: ReasonCode,
    pub properties: Properties<'a>,
}

impl<'a> ConnAck<'a> {
    pub(super) fn read(mut reader: Reader<'a>, version: Version) -> Result<Self, PacketError> {
        let (flags, number) = (reader.u8()?, reader.u8()?);
        let flags = if version == Version::V31 { 0 } else { flags };
        let code = match version {
            Version::V5 => ReasonCode::in_packet(PacketKind::ConnAck, number)?,
            _ => ReasonCode::from_connack_return_code(number)?,
        };
        if flags > u8::from(!code.is_error()) {
            return Err(PacketError::BadFlags(PacketKind::ConnAck));
        }
        let properties = Properties::read(&mut reader, version, PropertyHolder::ConnAck)?;
        reader.finish()?;
        Ok(Self { session_present: flags == 1, code, properties })
    }

    pub(super) fn put(&self, version: Version, out: &mut Vec<u8>) {
        out.push(u8::from(self.session_present && version != Version::V31));
        out.push(if version == Version::V5 { self.code.number() } else { self.code.connack_return_code() });
        self.properties.put(version, out);
    }
}
