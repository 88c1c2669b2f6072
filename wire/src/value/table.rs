//! Field tables and arrays. They stay encoded: a [`Table`] is checked once and then read lazily.

use std::fmt;

use crate::codec::{DecodeError, Reader, Writer};
use crate::value::TABLE_DEPTH;

/// A field's value, with RabbitMQ's type letters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal {
        scale: u8,
        digits: u32,
    },
    /// A long string, which need not be UTF-8.
    String(&'a [u8]),
    Bytes(&'a [u8]),
    Timestamp(u64),
    Array(Array<'a>),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// Reads one value. The contents of an array or table are not validated until [`Value::check`].
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(match reader.u8()? {
            b't' => Self::Bool(reader.u8()? != 0),
            b'b' => Self::I8(i8::from_be_bytes(reader.array()?)),
            b'B' => Self::U8(reader.u8()?),
            b's' => Self::I16(i16::from_be_bytes(reader.array()?)),
            b'u' => Self::U16(reader.u16()?),
            b'I' => Self::I32(i32::from_be_bytes(reader.array()?)),
            b'i' => Self::U32(reader.u32()?),
            b'l' | b'L' => Self::I64(i64::from_be_bytes(reader.array()?)),
            b'f' => Self::F32(f32::from_be_bytes(reader.array()?)),
            b'd' => Self::F64(f64::from_be_bytes(reader.array()?)),
            b'D' => Self::Decimal { scale: reader.u8()?, digits: reader.u32()? },
            b'S' => Self::String(reader.long()?),
            b'x' => Self::Bytes(reader.long()?),
            b'T' => Self::Timestamp(reader.u64()?),
            b'A' => Self::Array(Array(reader.long()?)),
            b'F' => Self::Table(Table(reader.long()?)),
            b'V' => Self::Void,
            other => return Err(DecodeError::UnknownFieldType(other)),
        })
    }

    /// Validates the contents of a table or array. `depth` is its nesting level, counted from 1.
    fn check(self, depth: usize) -> Result<(), DecodeError> {
        let (mut reader, keyed) = match self {
            Self::Table(Table(bytes)) => (Reader::new(bytes), true),
            Self::Array(Array(bytes)) => (Reader::new(bytes), false),
            _ => return Ok(()),
        };
        if depth > TABLE_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        while !reader.rest().is_empty() {
            if keyed {
                reader.short()?;
            }
            Self::read(&mut reader)?.check(depth + 1)?;
        }
        Ok(())
    }

    fn encode(self, out: &mut Vec<u8>) {
        let mut put = |letter: u8, head: &[u8], tail: &[u8]| {
            out.push(letter);
            out.extend_from_slice(head);
            out.extend_from_slice(tail);
        };
        let length = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes();
        match self {
            Self::Bool(value) => put(b't', &[value.into()], &[]),
            Self::I8(value) => put(b'b', &value.to_be_bytes(), &[]),
            Self::U8(value) => put(b'B', &[value], &[]),
            Self::I16(value) => put(b's', &value.to_be_bytes(), &[]),
            Self::U16(value) => put(b'u', &value.to_be_bytes(), &[]),
            Self::I32(value) => put(b'I', &value.to_be_bytes(), &[]),
            Self::U32(value) => put(b'i', &value.to_be_bytes(), &[]),
            Self::I64(value) => put(b'l', &value.to_be_bytes(), &[]),
            Self::F32(value) => put(b'f', &value.to_be_bytes(), &[]),
            Self::F64(value) => put(b'd', &value.to_be_bytes(), &[]),
            Self::Decimal { scale, digits } => put(b'D', &[scale], &digits.to_be_bytes()),
            Self::String(bytes) => put(b'S', &length(bytes), bytes),
            Self::Bytes(bytes) => put(b'x', &length(bytes), bytes),
            Self::Timestamp(value) => put(b'T', &value.to_be_bytes(), &[]),
            Self::Array(Array(bytes)) => put(b'A', &length(bytes), bytes),
            Self::Table(Table(bytes)) => put(b'F', &length(bytes), bytes),
            Self::Void => put(b'V', &[], &[]),
        }
    }

    pub fn text(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }

    /// An integer of any width.
    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::I8(value) => Some(value.into()),
            Self::U8(value) => Some(value.into()),
            Self::I16(value) => Some(value.into()),
            Self::U16(value) => Some(value.into()),
            Self::I32(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::I64(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_string(self) -> Option<&'a [u8]> {
        if let Self::String(bytes) = self { Some(bytes) } else { None }
    }

    pub fn as_text(self) -> Option<&'a str> {
        str::from_utf8(self.as_string()?).ok()
    }

    /// Equality that ignores the width of numbers.
    pub fn is_equivalent(self, other: Value<'_>) -> bool {
        match (self, other) {
            (Value::F32(narrow), Value::F64(wide)) | (Value::F64(wide), Value::F32(narrow)) => {
                f64::from(narrow) == wide
            }
            _ => self == other || self.as_integer().is_some_and(|number| other.as_integer() == Some(number)),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.as_integer()) {
            (_, Some(number)) => write!(f, "{number}"),
            (Self::String(bytes), _) => f.write_str(&String::from_utf8_lossy(bytes)),
            (Self::Bool(value), _) => write!(f, "{value}"),
            (Self::F32(value), _) => write!(f, "{value}"),
            (Self::F64(value), _) => write!(f, "{value}"),
            (other, _) => write!(f, "{other:?}"),
        }
    }
}

/// A valid field table, without its length.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Table<'a>(&'a [u8]);

impl<'a> Table<'a> {
    pub const EMPTY: Self = Self(&[]);

    pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        Value::Table(Self(bytes)).check(1).map(|()| Self(bytes))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.short().ok()?, Value::read(&mut reader).ok()?)))
    }

    /// The first field of this name.
    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find_map(|(key, value)| (key == name.as_ref()).then_some(value))
    }

    /// A copy in which `name` occurs once, with this value. It takes the place of the first such field, or else comes
    /// last.
    pub fn with_replaced(self, name: &str, value: Value<'_>) -> TableBuf {
        let mut fields = self.iter();
        let before: TableBuf = fields.by_ref().take_while(|(key, _)| *key != name.as_bytes()).collect();
        let after = fields.filter(|(key, _)| *key != name.as_bytes());
        let mut table = before.with(name, value);
        for (key, value) in after {
            table.push(key, value);
        }
        table
    }

    pub fn to_buf(self) -> TableBuf {
        TableBuf(self.0.to_vec())
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(key, value)| (String::from_utf8_lossy(key), value))).finish()
    }
}

/// A valid field array, without its length.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> + Clone {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Value::read(&mut reader).ok())
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// An owned [`Table`].
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: Value<'_>) {
        self.0.short(name.as_ref());
        value.encode(&mut self.0);
    }

    #[must_use]
    pub fn with(mut self, name: impl AsRef<[u8]>, value: Value<'_>) -> Self {
        self.push(name, value);
        self
    }

    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

impl<'a, K: AsRef<[u8]>> FromIterator<(K, Value<'a>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (K, Value<'a>)>>(fields: I) -> Self {
        fields.into_iter().fold(Self::default(), |table, (name, value)| table.with(name, value))
    }
}

impl fmt::Debug for TableBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_table().fmt(f)
    }
}

/// An owned [`Array`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    pub fn push(&mut self, value: Value<'_>) {
        value.encode(&mut self.0);
    }

    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }
}

impl<'a> FromIterator<Value<'a>> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut bytes = Vec::new();
        for value in values {
            value.encode(&mut bytes);
        }
        Self(bytes)
    }
}
