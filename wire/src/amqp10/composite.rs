//! Composite types: described lists whose elements are named fields. The macro here declares each of them once.

use super::value::{DESCRIBED, NULL, take_sized};
use super::{Encode, List, Malformed, Map, Value};
use crate::codec::Reader;

/// The symbolic descriptors of the standard, without `amqp:`, and their numbers.
const DESCRIPTOR_NAMES: &[(&str, u8)] = &[
    ("open:list", 0x10),
    ("begin:list", 0x11),
    ("attach:list", 0x12),
    ("flow:list", 0x13),
    ("transfer:list", 0x14),
    ("disposition:list", 0x15),
    ("detach:list", 0x16),
    ("end:list", 0x17),
    ("close:list", 0x18),
    ("error:list", 0x1d),
    ("received:list", 0x23),
    ("accepted:list", 0x24),
    ("rejected:list", 0x25),
    ("released:list", 0x26),
    ("modified:list", 0x27),
    ("source:list", 0x28),
    ("target:list", 0x29),
    ("coordinator:list", 0x30),
    ("declared:list", 0x33),
    ("transactional-state:list", 0x34),
    ("sasl-mechanisms:list", 0x40),
    ("sasl-init:list", 0x41),
    ("sasl-challenge:list", 0x42),
    ("sasl-response:list", 0x43),
    ("sasl-outcome:list", 0x44),
    ("header:list", 0x70),
    ("delivery-annotations:map", 0x71),
    ("message-annotations:map", 0x72),
    ("properties:list", 0x73),
    ("application-properties:map", 0x74),
    ("data:binary", 0x75),
    ("amqp-sequence:list", 0x76),
    ("amqp-value:*", 0x77),
    ("footer:map", 0x78),
];

/// Reads a descriptor of the standard, in any of its forms, as its number. `code` is the format code before it.
#[inline(always)]
pub(super) fn read_descriptor(code: u8, reader: &mut Reader<'_>) -> Result<u8, Malformed> {
    match (code, reader.u8()) {
        (DESCRIBED, Ok(0x53)) => Ok(reader.u8()?),
        (DESCRIBED, code) => read_long_descriptor(code?, reader),
        _ => Err(Malformed::WrongField),
    }
}

#[cold]
fn read_long_descriptor(code: u8, reader: &mut Reader<'_>) -> Result<u8, Malformed> {
    let number = match Value::read_after(code, reader)? {
        Value::Ulong(number) => number.try_into().ok(),
        Value::Symbol(name) => {
            DESCRIPTOR_NAMES.iter().find(|(known, _)| name.strip_prefix("amqp:") == Some(known)).map(|it| it.1)
        }
        _ => None,
    };
    number.ok_or(Malformed::WrongDescriptor)
}

/// A type that a composite's field can have. An absent field is read as null.
pub trait Field<'a>: Sized {
    /// Reads and checks the value whose format code has been read.
    fn read_after(code: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed>;

    /// Reads the value that `bytes` begin with.
    #[inline(always)]
    fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        Self::read_after(reader.u8()?, &mut reader)
    }
}

/// Reads the fields of a composite in their order. Fields beyond the known ones are ignored.
pub(super) struct FieldReader<'a> {
    reader: Reader<'a>,
    left: u32,
}

impl<'a> FieldReader<'a> {
    /// `reader` stands after the descriptor.
    #[inline(always)]
    pub fn new(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let List { count, bytes } = List::read_after(reader.u8()?, reader)?;
        Ok(Self { reader: Reader::new(bytes), left: count })
    }

    #[inline(always)]
    pub fn field<T: Field<'a>>(&mut self) -> Result<T, Malformed> {
        if self.left == 0 {
            return T::read_after(NULL, &mut self.reader);
        }
        self.left -= 1;
        T::read_after(self.reader.u8()?, &mut self.reader)
    }
}

impl<'a> Field<'a> for Value<'a> {
    #[inline(always)]
    fn read_after(code: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        if code == NULL {
            return Ok(Self::Null);
        }
        let value = Value::read_after(code, reader)?;
        value.check().map(|()| value)
    }
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    #[inline(always)]
    fn read_after(code: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        if code == NULL { Ok(None) } else { T::read_after(code, reader).map(Some) }
    }
}

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.encode(out),
            None => out.push(NULL),
        }
    }

    #[inline]
    fn is_default(&self) -> bool {
        self.is_none()
    }
}

/// Every boolean field of the standard that may be absent defaults to false.
impl Field<'_> for bool {
    #[inline(always)]
    fn read_after(code: u8, reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        match code {
            0x41 => Ok(true),
            0x42 | NULL => Ok(false),
            0x56 => Ok(reader.u8()? != 0),
            _ => Err(Malformed::WrongField),
        }
    }
}

impl Encode for bool {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(if *self { 0x41 } else { 0x42 });
    }

    #[inline]
    fn is_default(&self) -> bool {
        !*self
    }
}

/// Declares the field types that stand for one kind of [`Value`], with how each of their format codes is read.
macro_rules! plain_fields {
    ($($type:ty as $kind:ident, |$code:ident, $reader:ident| { $($codes:pat => $read:expr,)* })*) => {$(
        impl<'a> Field<'a> for $type {
            #[inline(always)]
            fn read_after($code: u8, $reader: &mut Reader<'a>) -> Result<Self, Malformed> {
                match $code {
                    $($codes => Ok($read),)*
                    _ => Err(Malformed::WrongField),
                }
            }
        }

        impl<'a> Encode for $type {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                Value::$kind((*self).into()).encode(out);
            }
        }
    )*};
}

plain_fields! {
    u8 as Ubyte, |code, reader| { 0x50 => reader.u8()?, }
    u16 as Ushort, |code, reader| { 0x60 => reader.u16()?, }
    u32 as Uint, |code, reader| { 0x43 => 0, 0x52 => reader.u8()?.into(), 0x70 => reader.u32()?, }
    u64 as Ulong, |code, reader| { 0x44 => 0, 0x53 => reader.u8()?.into(), 0x80 => reader.u64()?, }
    // The standard has no field of the type long.
    i64 as Timestamp, |code, reader| { 0x83 => reader.u64()?.cast_signed(), }
    &'a [u8] as Binary, |code, reader| { 0xa0 | 0xb0 => take_sized(code, reader)?, }
    &'a str as String, |code, reader| { 0xa1 | 0xb1 | 0xa3 | 0xb3 => read_text(code, reader)?, }
    Symbol<'a> as Symbol, |code, reader| { 0xa1 | 0xb1 | 0xa3 | 0xb3 => Symbol(read_text(code, reader)?), }
    Map<'a> as Map, |code, reader| { 0xc1 | 0xd1 => read_map(code, reader)?, }
}

/// Clients mix up strings and symbols, so either is taken for the other.
fn read_text<'a>(code: u8, reader: &mut Reader<'a>) -> Result<&'a str, Malformed> {
    str::from_utf8(take_sized(code, reader)?).map_err(|_| Malformed::NotUtf8)
}

fn read_map<'a>(code: u8, reader: &mut Reader<'a>) -> Result<Map<'a>, Malformed> {
    if let Value::Map(map) = Field::read_after(code, reader)? { Ok(map) } else { Err(Malformed::WrongField) }
}

/// A field that is written as a symbol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Symbol<'a>(pub &'a str);

impl<'a> From<Symbol<'a>> for &'a str {
    fn from(symbol: Symbol<'a>) -> Self {
        symbol.0
    }
}

/// Declares composites, each with the number of its descriptor and its fields in the standard's order.
macro_rules! composites {
    ($($(#[$note:meta])* $name:ident $(<$life:lifetime>)? = $descriptor:literal {
        $($(#[$field_note:meta])* $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$note])*
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct $name $(<$life>)? {
            $($(#[$field_note])* pub $field: $type,)*
        }

        impl $(<$life>)? $name $(<$life>)? {
            pub const DESCRIPTOR: u8 = $descriptor;

            /// `reader` stands after the descriptor.
            #[inline(always)]
            pub(super) fn read_fields(reader: &mut crate::codec::Reader<$($life)?>) -> Result<Self, super::Malformed> {
                let mut fields = super::composite::FieldReader::new(reader)?;
                Ok(Self { $($field: fields.field()?,)* })
            }
        }

        impl<'a> super::Field<'a> for $name $(<$life>)? {
            #[inline(always)]
            fn read_after(code: u8, reader: &mut crate::codec::Reader<'a>) -> Result<Self, super::Malformed> {
                match super::composite::read_descriptor(code, reader)? {
                    $descriptor => Self::read_fields(reader),
                    _ => Err(super::Malformed::WrongDescriptor),
                }
            }
        }

        impl $(<$life>)? super::Encode for $name $(<$life>)? {
            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                let are_default = [$(super::Encode::is_default(&self.$field)),*];
                let mut written = 0..are_default.iter().rposition(|it| !it).map_or(0, |last| last + 1);
                super::put_descriptor(out, $descriptor);
                super::put_list(out, |list| {$(
                    if written.next().is_some() {
                        list.push(&self.$field);
                    }
                )*});
            }
        }
    )*};
}

/// Declares an enum of the composites that may begin a frame's body.
macro_rules! frame_bodies {
    ($(#[$note:meta])* $name:ident { $($variant:ident($type:ty),)* }) => {
        $(#[$note])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[allow(clippy::large_enum_variant, reason = "decoding allocates nothing")]
        pub enum $name<'a> {
            $($variant($type),)*
        }

        impl<'a> $name<'a> {
            /// Decodes the start of a frame's body. Also returns the payload that follows.
            pub fn decode(body: &'a [u8]) -> Result<(Self, &'a [u8]), super::Malformed> {
                let mut reader = crate::codec::Reader::new(body);
                let decoded = match super::composite::read_descriptor(reader.u8()?, &mut reader)? {
                    $(descriptor if descriptor == <$type>::DESCRIPTOR => Self::$variant(<$type>::read_fields(&mut reader)?),)*
                    _ => return Err(super::Malformed::WrongDescriptor),
                };
                Ok((decoded, reader.rest()))
            }
        }
    };
}

pub(super) use {composites, frame_bodies};
