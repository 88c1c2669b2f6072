//! The values of AMQP 1.0. Lists, maps and arrays stay encoded: they are [checked](Value::check) once and read lazily.

use std::fmt;

use super::{EMPTY_ELEMENTS, Malformed, VALUE_DEPTH};
use crate::codec::Reader;

/// The format code that announces a descriptor and then the value that it describes.
pub(super) const DESCRIBED: u8 = 0x00;
pub(super) const NULL: u8 = 0x40;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal32([u8; 4]),
    Decimal64([u8; 8]),
    Decimal128([u8; 16]),
    Char(u32),
    /// Milliseconds since 1970.
    Timestamp(i64),
    Uuid([u8; 16]),
    Binary(&'a [u8]),
    String(&'a str),
    Symbol(&'a str),
    List(List<'a>),
    Map(Map<'a>),
    Array(Array<'a>),
    Described(Described<'a>),
}

impl<'a> Value<'a> {
    /// Decodes and checks bytes that hold exactly one value.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let value = Self::read(&mut reader)?;
        value.check()?;
        if reader.rest().is_empty() { Ok(value) } else { Err(Malformed::WrongCount) }
    }

    /// Reads one value, without looking at what it contains.
    #[inline]
    pub(super) fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Self::read_after(reader.u8()?, reader)
    }

    /// Reads the value whose format code has been read.
    pub(super) fn read_after(code: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let text = |bytes| str::from_utf8(bytes).map_err(|_| Malformed::NotUtf8);
        Ok(match code {
            DESCRIBED => {
                let descriptor = take_value(reader)?;
                let code = reader.u8()?;
                Self::Described(Described { descriptor, code, data: take_after(code, reader)? })
            }
            NULL => Self::Null,
            0x41 => Self::Bool(true),
            0x42 => Self::Bool(false),
            0x56 => Self::Bool(reader.u8()? != 0),
            0x50 => Self::Ubyte(reader.u8()?),
            0x60 => Self::Ushort(reader.u16()?),
            0x43 => Self::Uint(0),
            0x52 => Self::Uint(reader.u8()?.into()),
            0x70 => Self::Uint(reader.u32()?),
            0x44 => Self::Ulong(0),
            0x53 => Self::Ulong(reader.u8()?.into()),
            0x80 => Self::Ulong(reader.u64()?),
            0x51 => Self::Byte(reader.u8()?.cast_signed()),
            0x61 => Self::Short(reader.u16()?.cast_signed()),
            0x54 => Self::Int(reader.u8()?.cast_signed().into()),
            0x71 => Self::Int(reader.u32()?.cast_signed()),
            0x55 => Self::Long(reader.u8()?.cast_signed().into()),
            0x81 => Self::Long(reader.u64()?.cast_signed()),
            0x72 => Self::Float(f32::from_bits(reader.u32()?)),
            0x82 => Self::Double(f64::from_bits(reader.u64()?)),
            0x74 => Self::Decimal32(reader.array()?),
            0x84 => Self::Decimal64(reader.array()?),
            0x94 => Self::Decimal128(reader.array()?),
            0x73 => Self::Char(reader.u32()?),
            0x83 => Self::Timestamp(reader.u64()?.cast_signed()),
            0x98 => Self::Uuid(reader.array()?),
            0xa0 | 0xb0 => Self::Binary(take_sized(code, reader)?),
            0xa1 | 0xb1 => Self::String(text(take_sized(code, reader)?)?),
            0xa3 | 0xb3 => Self::Symbol(text(take_sized(code, reader)?)?),
            0x45 | 0xc0 | 0xd0 => Self::List(List::read_after(code, reader)?),
            0xc1 | 0xd1 => Self::Map(Map(read_counted(code, reader)?)),
            0xe0 | 0xf0 => Self::Array(Array(read_counted(code, reader)?)),
            _ => return Err(Malformed::UnknownFormatCode),
        })
    }

    /// Validates everything that the value contains.
    pub fn check(self) -> Result<(), Malformed> {
        self.check_within(VALUE_DEPTH)
    }

    fn check_within(self, depth: usize) -> Result<(), Malformed> {
        let inner_depth = || depth.checked_sub(1).ok_or(Malformed::TooDeep);
        let (mut elements, depth) = match self {
            Self::Described(described) => {
                Self::read(&mut Reader::new(described.descriptor))?.check_within(inner_depth()?)?;
                return described.value()?.check_within(inner_depth()?);
            }
            Self::Map(Map(list)) if list.count % 2 == 1 => return Err(Malformed::WrongCount),
            Self::List(list) | Self::Map(Map(list)) => (list.elements(), inner_depth()?),
            Self::Array(array) => (array.elements()?, inner_depth()?),
            _ => return Ok(()),
        };
        elements.try_for_each(|element| element?.check_within(depth))?;
        if elements.reader.rest().is_empty() { Ok(()) } else { Err(Malformed::WrongCount) }
    }

    /// The text of a string or a symbol.
    pub fn as_text(self) -> Option<&'a str> {
        if let Self::String(text) | Self::Symbol(text) = self { Some(text) } else { None }
    }

    /// An integer of any type, if it fits.
    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::Ubyte(number) => Some(number.into()),
            Self::Ushort(number) => Some(number.into()),
            Self::Uint(number) => Some(number.into()),
            Self::Ulong(number) => number.try_into().ok(),
            Self::Byte(number) => Some(number.into()),
            Self::Short(number) => Some(number.into()),
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number),
            _ => None,
        }
    }

    /// The symbols of a field that may hold one symbol, an array of them, or null.
    pub fn symbols(self) -> impl Iterator<Item = &'a str> {
        let array = if let Self::Array(array) = self { Some(array) } else { None };
        array.into_iter().flat_map(Array::iter).chain([self]).filter_map(Self::as_text)
    }
}

/// Takes the bytes of a value whose size precedes it.
#[inline(always)]
pub(super) fn take_sized<'a>(code: u8, reader: &mut Reader<'a>) -> Result<&'a [u8], Malformed> {
    Ok(if is_wide(code) { reader.long()? } else { reader.short()? })
}

/// Whether the size and the count after this format code take four bytes each.
#[inline(always)]
fn is_wide(code: u8) -> bool {
    code & 0x10 != 0
}

#[inline(always)]
fn read_counted<'a>(code: u8, reader: &mut Reader<'a>) -> Result<List<'a>, Malformed> {
    let mut contents = Reader::new(take_sized(code, reader)?);
    let count = if is_wide(code) { contents.u32()? } else { contents.u8()?.into() };
    Ok(List { count, bytes: contents.rest() })
}

/// Takes the encoding of one value.
#[inline(always)]
pub(super) fn take_value<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], Malformed> {
    let start = reader.rest();
    take_after(reader.u8()?, reader).map(|data| &start[..1 + data.len()])
}

/// Takes what follows a format code. This does not recurse, however many descriptors follow each other.
#[inline(always)]
fn take_after<'a>(mut code: u8, reader: &mut Reader<'a>) -> Result<&'a [u8], Malformed> {
    let (start, mut values_left) = (reader.rest(), 1_usize);
    loop {
        values_left = if code == DESCRIBED { values_left + 1 } else { values_left - 1 };
        match code >> 4 {
            _ if code == DESCRIBED => {}
            0x4 => {}
            width @ 0x5..=0x9 => _ = reader.take(1 << (width - 5))?,
            0xa..=0xf => _ = take_sized(code, reader)?,
            _ => return Err(Malformed::UnknownFormatCode),
        }
        if values_left == 0 {
            return Ok(&start[..start.len() - reader.rest().len()]);
        }
        code = reader.u8()?;
    }
}

/// Reads the elements of a list, a map or an array.
struct Elements<'a> {
    reader: Reader<'a>,
    left: u32,
    /// The descriptor, which may be empty, and the format code that all elements of an array share.
    constructor: Option<(&'a [u8], u8)>,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Result<Value<'a>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        Some(match self.constructor {
            None => Value::read(&mut self.reader),
            Some(([], code)) => Value::read_after(code, &mut self.reader),
            Some((descriptor, code)) => {
                take_after(code, &mut self.reader).map(|data| Value::Described(Described { descriptor, code, data }))
            }
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct List<'a> {
    pub(super) count: u32,
    pub(super) bytes: &'a [u8],
}

impl<'a> List<'a> {
    #[inline(always)]
    pub(super) fn read_after(code: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        match code {
            0x45 => Ok(Self::default()),
            0xc0 | 0xd0 => read_counted(code, reader),
            _ => Err(Malformed::WrongField),
        }
    }

    fn elements(self) -> Elements<'a> {
        Elements { reader: Reader::new(self.bytes), left: self.count, constructor: None }
    }

    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        self.elements().map_while(Result::ok)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Map<'a>(pub(super) List<'a>);

impl<'a> Map<'a> {
    pub fn is_empty(self) -> bool {
        self.0.count == 0
    }

    pub fn iter(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        let mut elements = self.0.iter();
        std::iter::from_fn(move || elements.next().zip(elements.next()))
    }

    /// The entries whose keys are strings or symbols.
    pub fn named(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.iter().filter_map(|(key, value)| Some((key.as_text()?, value)))
    }

    /// The first value whose key is this string or symbol.
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.named().find_map(|(key, value)| (key == name).then_some(value))
    }
}

/// Its bytes begin with the constructor of the elements.
#[derive(Clone, Copy, PartialEq)]
pub struct Array<'a>(pub(super) List<'a>);

impl<'a> Array<'a> {
    fn elements(self) -> Result<Elements<'a>, Malformed> {
        let (mut reader, left) = (Reader::new(self.0.bytes), self.0.count);
        // Some libraries leave out the constructor of an empty array.
        if left == 0 && self.0.bytes.is_empty() {
            return Ok(Elements { reader, left, constructor: None });
        }
        let (descriptor, code) = match reader.u8()? {
            DESCRIBED => (take_value(&mut reader)?, reader.u8()?),
            code => (&[][..], code),
        };
        match code >> 4 {
            0x0..=0x3 => Err(Malformed::UnknownFormatCode),
            0x4 if left > EMPTY_ELEMENTS => Err(Malformed::TooManyEmptyElements),
            // Each element's check looks at the descriptor again, so that must not be a large value.
            _ if descriptor.first().is_some_and(|code| matches!(code >> 4, 0x0 | 0xc..)) || descriptor.len() > 260 => {
                Err(Malformed::WrongDescriptor)
            }
            _ => Ok(Elements { reader, left, constructor: Some((descriptor, code)) }),
        }
    }

    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        self.elements().into_iter().flatten().map_while(Result::ok)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Described<'a> {
    pub(super) descriptor: &'a [u8],
    pub(super) code: u8,
    pub(super) data: &'a [u8],
}

impl<'a> Described<'a> {
    pub fn descriptor(self) -> Result<Value<'a>, Malformed> {
        Value::read(&mut Reader::new(self.descriptor))
    }

    pub fn value(self) -> Result<Value<'a>, Malformed> {
        Value::read_after(self.code, &mut Reader::new(self.data))
    }
}

impl fmt::Debug for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl fmt::Debug for Map<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl fmt::Debug for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Described").field(&self.descriptor()).field(&self.value()).finish()
    }
}
