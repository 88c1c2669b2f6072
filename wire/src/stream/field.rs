//! The types of which commands consist.

use std::fmt;

use crate::codec::{DecodeError, Reader, Writer};

/// A value that can be a field of a command, or an item of a [`List`]. It takes at least one byte.
pub trait Field<'a>: Copy {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError>;
    fn put(&self, out: &mut Vec<u8>);
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Field<'_> for $integer {
            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                reader.array().map(Self::from_be_bytes)
            }

            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}
integers!(u8 u16 u32 u64 i64);

impl Field<'_> for bool {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(reader.u8()? != 0)
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.u8((*self).into());
    }
}

/// A null string is read as an empty one. A string is cut at the last character that fits into 32,767 bytes.
impl<'a> Field<'a> for &'a str {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        match reader.u16()? {
            u16::MAX => Ok(""),
            length => str::from_utf8(reader.take(length.into())?).map_err(|_| DecodeError::NotUtf8),
        }
    }

    fn put(&self, out: &mut Vec<u8>) {
        let bytes = &self.as_bytes()[..self.floor_char_boundary(i16::MAX as usize)];
        out.u16(bytes.len() as u16);
        out.extend_from_slice(bytes);
    }
}

/// Null is read as no bytes.
impl<'a> Field<'a> for &'a [u8] {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        match reader.u32()? {
            u32::MAX => Ok(&[]),
            length => reader.take(length as usize),
        }
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.long(self);
    }
}

impl<'a, K: Field<'a>, V: Field<'a>> Field<'a> for (K, V) {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok((K::read(reader)?, V::read(reader)?))
    }

    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }
}

/// Declares structs whose fields follow one another on the wire.
macro_rules! records {
    ($($(#[$doc:meta])* $name:ident $(<$l:lifetime>)? { $($(#[$field_doc:meta])* $field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name $(<$l>)? {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl<'a> Field<'a> for $name $(<$l>)? {
            fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                Ok(Self { $($field: Field::read(reader)?),* })
            }

            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }
        }
    )*};
}

records! {
    /// A node that a Metadata response mentions.
    BrokerAddress<'a> { reference: u16, host: &'a str, port: u32 }

    StreamMetadata<'a> {
        stream: &'a str,
        code: super::ResponseCode,
        /// The reference of a [`BrokerAddress`], or [`StreamMetadata::NO_LEADER`].
        leader: u16,
        replicas: List<'a, u16>
    }

    /// The versions of one command that a peer understands.
    CommandVersions { key: u16, min_version: u16, max_version: u16 }

    PublishingError { publishing_id: u64, code: super::ResponseCode }
}

impl StreamMetadata<'_> {
    pub const NO_LEADER: u16 = u16::MAX;
}

/// Where a subscription starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetSpecification {
    /// Only the answer to a ConsumerUpdate may leave the offset open.
    None,
    First,
    Last,
    Next,
    Offset(u64),
    /// Milliseconds since 1970.
    Timestamp(i64),
}

impl Field<'_> for OffsetSpecification {
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(match reader.u16()? {
            0 => Self::None,
            1 => Self::First,
            2 => Self::Last,
            3 => Self::Next,
            4 => Self::Offset(reader.u64()?),
            5 => Self::Timestamp(i64::read(reader)?),
            other => return Err(DecodeError::UnknownOffsetType(other)),
        })
    }

    fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::None => out.u16(0),
            Self::First => out.u16(1),
            Self::Last => out.u16(2),
            Self::Next => out.u16(3),
            Self::Offset(offset) => (4_u16, offset).put(out),
            Self::Timestamp(time) => (5_u16, time).put(out),
        }
    }
}

/// An array. It is made from a slice with `List::new`, or it borrows the checked bytes of a frame.
#[derive(Clone, Copy)]
pub struct List<'a, T> {
    count: usize,
    /// At most one of `items` and `encoded` is not empty.
    items: &'a [T],
    encoded: &'a [u8],
}

/// Properties or arguments, as pairs of a key and a value.
pub type StringMap<'a> = List<'a, (&'a str, &'a str)>;

impl<'a, T: Field<'a>> List<'a, T> {
    pub const fn new(items: &'a [T]) -> Self {
        Self { count: items.len(), items, encoded: &[] }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = T> + Clone + use<'a, T> {
        let mut reader = Reader::new(self.encoded);
        self.items.iter().copied().chain(std::iter::from_fn(move || T::read(&mut reader).ok()))
    }
}

impl<'a, V: Field<'a>> List<'a, (&'a str, V)> {
    /// The value of `key`. Of several, the last counts.
    pub fn get(&self, key: &str) -> Option<V> {
        self.iter().filter(|(name, _)| *name == key).last().map(|(_, value)| value)
    }
}

impl<'a, T: Field<'a>> Field<'a> for List<'a, T> {
    /// A count that is too high costs no more than the bytes that are there, since each item takes at least one.
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let count = reader.u32()? as usize;
        let bytes = reader.rest();
        for _ in 0..count {
            T::read(reader)?;
        }
        Ok(Self { count, items: &[], encoded: &bytes[..bytes.len() - reader.rest().len()] })
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.u32(self.count as u32);
        for item in self.items {
            item.put(out);
        }
        out.extend_from_slice(self.encoded);
    }
}

impl<T> Default for List<'_, T> {
    fn default() -> Self {
        Self { count: 0, items: &[], encoded: &[] }
    }
}

impl<'a, T: Field<'a> + PartialEq> PartialEq for List<'a, T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<'a, T: Field<'a> + Eq> Eq for List<'a, T> {}

impl<'a, T: Field<'a> + fmt::Debug> fmt::Debug for List<'a, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
