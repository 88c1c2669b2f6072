//! The sections of a message.

use super::composite::{composites, read_descriptor};
use super::value::take_value;
use super::{Field, Malformed, Map, Symbol, Value};
use crate::codec::Reader;

/// The descriptors of the sections, in the order in which a message has them.
pub mod section {
    pub const HEADER: u8 = 0x70;
    pub const DELIVERY_ANNOTATIONS: u8 = 0x71;
    pub const MESSAGE_ANNOTATIONS: u8 = 0x72;
    pub const PROPERTIES: u8 = 0x73;
    pub const APPLICATION_PROPERTIES: u8 = 0x74;
    pub const DATA: u8 = 0x75;
    pub const AMQP_SEQUENCE: u8 = 0x76;
    pub const AMQP_VALUE: u8 = 0x77;
    pub const FOOTER: u8 = 0x78;
}

composites! {
    Header = 0x70 {
        durable: bool,
        priority: Option<u8>,
        /// In milliseconds.
        ttl: Option<u32>,
        first_acquirer: bool,
        delivery_count: Option<u32>,
    }
    MessageProperties<'a> = 0x73 {
        message_id: Value<'a>,
        user_id: Option<&'a [u8]>,
        to: Option<&'a str>,
        subject: Option<&'a str>,
        reply_to: Option<&'a str>,
        correlation_id: Value<'a>,
        content_type: Option<Symbol<'a>>,
        content_encoding: Option<Symbol<'a>>,
        absolute_expiry_time: Option<i64>,
        creation_time: Option<i64>,
        group_id: Option<&'a str>,
        group_sequence: Option<u32>,
        reply_to_group_id: Option<&'a str>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyKind {
    /// Also the kind of a message without a body.
    #[default]
    Data,
    Sequence,
    Value,
}

/// Where the sections of a message lie. Only the header is decoded at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sections<'a> {
    pub header: Header,
    /// These three are encoded values without their descriptors. An absent section is empty.
    annotations: &'a [u8],
    properties: &'a [u8],
    application_properties: &'a [u8],
    pub body_kind: BodyKind,
    /// The sections of the body, with their descriptors.
    pub body: &'a [u8],
    /// The bare message and the footer, which no broker may change.
    pub bare_and_footer: &'a [u8],
}

impl<'a> Sections<'a> {
    /// Checks the order, the type and the size of each section, and nothing within a section.
    #[inline(always)]
    pub fn split(message: &'a [u8]) -> Result<Self, Malformed> {
        Self::find::<true>(message)
    }

    /// For a management request, whose sections RabbitMQ takes in any order. Its Python client relies on that.
    pub fn split_in_any_order(message: &'a [u8]) -> Result<Self, Malformed> {
        Self::find::<false>(message)
    }

    #[inline(always)]
    fn find<const CHECKS_ORDER: bool>(message: &'a [u8]) -> Result<Self, Malformed> {
        use section::*;
        let (mut reader, mut sections) = (Reader::new(message), Self::default());
        let (mut last, mut from_body) = (0, &[][..]);
        while let from_here @ [_, ..] = reader.rest() {
            let descriptor = read_descriptor(reader.u8()?, &mut reader)?;
            let is_body = (DATA..=AMQP_VALUE).contains(&descriptor);
            let is_in_order = match is_body && last >= DATA {
                true => descriptor == last && last != AMQP_VALUE,
                false => descriptor > last,
            };
            if CHECKS_ORDER && !is_in_order {
                return Err(Malformed::SectionOrder);
            }
            if descriptor >= PROPERTIES && last < PROPERTIES {
                sections.bare_and_footer = from_here;
            }
            if is_body && last < DATA {
                from_body = from_here;
            }
            last = descriptor;
            if descriptor == HEADER {
                sections.header = Header::read_fields(&mut reader)?;
                continue;
            }
            let value = take_value(&mut reader)?;
            match (descriptor, value[0]) {
                (DATA, 0xa0 | 0xb0) | (DELIVERY_ANNOTATIONS | FOOTER, 0x40 | 0xc1 | 0xd1) => {}
                (MESSAGE_ANNOTATIONS, 0x40 | 0xc1 | 0xd1) => sections.annotations = value,
                (PROPERTIES, 0x45 | 0xc0 | 0xd0) => sections.properties = value,
                (APPLICATION_PROPERTIES, 0x40 | 0xc1 | 0xd1) => sections.application_properties = value,
                (AMQP_SEQUENCE, 0x45 | 0xc0 | 0xd0) => sections.body_kind = BodyKind::Sequence,
                (AMQP_VALUE, _) => sections.body_kind = BodyKind::Value,
                (HEADER..=FOOTER, _) => return Err(Malformed::WrongField),
                _ => return Err(Malformed::WrongDescriptor),
            }
            if is_body {
                sections.body = &from_body[..from_body.len() - reader.rest().len()];
            }
        }
        Ok(sections)
    }

    /// The size of the message annotations, the properties and the application properties together.
    #[inline(always)]
    pub fn metadata_bytes(&self) -> usize {
        self.annotations.len() + self.properties.len() + self.application_properties.len()
    }

    /// The map of the message annotations as it was sent, or nothing.
    #[inline(always)]
    pub fn encoded_annotations(&self) -> &'a [u8] {
        self.annotations
    }

    pub fn annotations(&self) -> Result<Map<'a>, Malformed> {
        map_in(self.annotations)
    }

    pub fn properties(&self) -> Result<MessageProperties<'a>, Malformed> {
        match self.properties {
            [] => Ok(MessageProperties::default()),
            list => MessageProperties::read_fields(&mut Reader::new(list)),
        }
    }

    pub fn application_properties(&self) -> Result<Map<'a>, Malformed> {
        map_in(self.application_properties)
    }

    /// The value in each section of the body, [checked](Value::check).
    pub fn body_values(&self) -> impl Iterator<Item = Result<Value<'a>, Malformed>> + use<'a> {
        let mut reader = Reader::new(self.body);
        std::iter::from_fn(move || {
            read_descriptor(reader.u8().ok()?, &mut reader).ok()?;
            Some(take_value(&mut reader).and_then(Value::decode))
        })
    }

    /// The bytes of each data section.
    pub fn data(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let values = (self.body_kind == BodyKind::Data).then(|| self.body_values()).into_iter().flatten();
        values.filter_map(|value| if let Ok(Value::Binary(bytes)) = value { Some(bytes) } else { None })
    }
}

fn map_in(bytes: &[u8]) -> Result<Map<'_>, Malformed> {
    if bytes.is_empty() { Ok(Map::default()) } else { Option::<Map<'_>>::decode(bytes).map(Option::unwrap_or_default) }
}
