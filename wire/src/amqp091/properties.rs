//! The properties of a message: a word of flags, then the fields that are present.

use super::field::{FieldReader, FieldWriter, field_type};
use crate::codec::DecodeError;
use crate::value::{Table, TableBuf, Value};

/// Converts a property to and from a table value.
trait PropertyType<'a>: Sized {
    fn to_value(self) -> Value<'a>;
    fn from_value(value: Value<'a>) -> Option<Self>;
}

impl<'a> PropertyType<'a> for &'a [u8] {
    fn to_value(self) -> Value<'a> {
        Value::String(self)
    }

    fn from_value(value: Value<'a>) -> Option<Self> {
        value.as_string().filter(|text| text.len() <= 255)
    }
}

impl<'a> PropertyType<'a> for Table<'a> {
    fn to_value(self) -> Value<'a> {
        Value::Table(self)
    }

    fn from_value(value: Value<'a>) -> Option<Self> {
        if let Value::Table(table) = value { Some(table) } else { None }
    }
}

impl<'a> PropertyType<'a> for u8 {
    fn to_value(self) -> Value<'a> {
        Value::I32(self.into())
    }

    fn from_value(value: Value<'a>) -> Option<Self> {
        value.as_integer()?.try_into().ok()
    }
}

impl<'a> PropertyType<'a> for u64 {
    fn to_value(self) -> Value<'a> {
        Value::I64(self as i64)
    }

    fn from_value(value: Value<'a>) -> Option<Self> {
        value.as_integer()?.try_into().ok()
    }
}

/// The specification's name for a property. The field for `type` is called `kind`, because `type` is a Rust keyword.
fn public_name(field: &'static str) -> &'static str {
    if field == "kind" { "type" } else { field }
}

macro_rules! properties {
    ($($bit:literal $name:ident: $kind:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $(pub $name: Option<field_type!($kind, 'a)>,)*
        }

        impl<'a> Properties<'a> {
            #[inline(always)]
            pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = FieldReader::new(bytes);
                let flags = reader.u16()?;
                if flags & !($(1 << $bit)|*) != 0 {
                    return Err(DecodeError::UnknownProperty);
                }
                let properties = Self { $($name: if flags & 1 << $bit == 0 { None } else { Some(reader.$kind()?) },)* };
                reader.finish().map(|()| properties)
            }

            pub fn to_table(&self) -> TableBuf {
                let fields = [$((stringify!($name), self.$name.map(PropertyType::to_value))),*];
                fields.into_iter().filter_map(|(name, value)| Some((public_name(name), value?))).collect()
            }

            /// Fails with the name of a property whose value does not fit. Other fields are ignored.
            pub fn from_table(table: Table<'a>) -> Result<Self, &'static str> {
                Ok(Self {$($name: {
                    let name = public_name(stringify!($name));
                    table.get(name).filter(|value| *value != Value::Void).map(|value| PropertyType::from_value(value).ok_or(name)).transpose()?
                },)*})
            }

            pub fn to_bytes(&self) -> Vec<u8> {
                let mut bytes = Vec::new();
                let mut writer = FieldWriter::new(&mut bytes);
                writer.u16($(u16::from(self.$name.is_some()) << $bit)|*);
                $(if let Some(value) = self.$name {
                    writer.$kind(value);
                })*
                bytes
            }
        }
    };
}

properties! {
    15 content_type: short,
    14 content_encoding: short,
    13 headers: table,
    12 delivery_mode: u8,
    11 priority: u8,
    10 correlation_id: short,
    9 reply_to: short,
    8 expiration: short,
    7 message_id: short,
    6 timestamp: u64,
    5 kind: short,
    4 user_id: short,
    3 app_id: short,
    2 cluster_id: short,
}
