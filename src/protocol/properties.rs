//! The properties of a message: a word of flags, then the fields that are present.

use super::field::{FieldReader, FieldWriter, field_type};
use super::table::Table;
use super::wire::DecodeError;

macro_rules! properties {
    ($($bit:literal $name:ident: $kind:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $(pub $name: Option<field_type!($kind, 'a)>,)*
        }

        impl<'a> Properties<'a> {
            #[inline]
            pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = FieldReader::new(bytes);
                let flags = reader.u16()?;
                if flags & !($(1 << $bit)|*) != 0 {
                    return Err(DecodeError::UnknownProperty);
                }
                let properties = Self { $($name: if flags & 1 << $bit == 0 { None } else { Some(reader.$kind()?) },)* };
                reader.finish().map(|()| properties)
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
