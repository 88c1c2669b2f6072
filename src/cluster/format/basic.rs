//! The format of numbers, strings, containers and ids.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use wire::value::{Table, TableBuf};

use super::{Encodable, FormatError};
use crate::catalog::FormatLevel;
use crate::id;

macro_rules! encoded_as_themselves {
    ($($kind:ty),*) => {$(
        impl Encodable for $kind {
            type Format = Self;

            fn to_format(&self) -> Self {
                self.to_owned()
            }

            fn from_format(value: Self) -> Result<Self, FormatError> {
                Ok(value)
            }
        }
    )*};
}

encoded_as_themselves!(bool, u8, u16, u32, u64, i64, String, Box<str>, Bytes);

format_numbers! {
    id::NodeId => u16,
    id::ShardId => u16,
    id::QueueId => u64,
    id::ReplicaId => u64,
    FormatLevel => u16,
}

format_struct!(QueueHandle for id::QueueHandle { shard: u16, id: u64 });
format_struct!(ConnectionId for id::ConnectionId { shard: u16, slot: u32, serial: u64 });
format_struct!(SessionId for id::SessionId { shard: u16, slot: u32, number: u16, serial: u64 });
format_struct!(SeqRange for Range<u64> { start: u64, end: u64 });

impl Encodable for usize {
    type Format = u64;

    fn to_format(&self) -> u64 {
        *self as u64
    }

    fn from_format(number: u64) -> Result<Self, FormatError> {
        number.try_into().map_err(|_| FormatError::Invalid("a size"))
    }
}

impl Encodable for NonZeroU64 {
    type Format = u64;

    fn to_format(&self) -> u64 {
        self.get()
    }

    fn from_format(number: u64) -> Result<Self, FormatError> {
        Self::new(number).ok_or(FormatError::Invalid("a positive number"))
    }
}

impl Encodable for id::Name {
    type Format = String;

    fn to_format(&self) -> String {
        self.as_str().into()
    }

    fn from_format(text: String) -> Result<Self, FormatError> {
        Ok(text.as_str().into())
    }
}

impl Encodable for TableBuf {
    type Format = Bytes;

    fn to_format(&self) -> Bytes {
        Bytes::copy_from_slice(self.as_table().as_bytes())
    }

    fn from_format(bytes: Bytes) -> Result<Self, FormatError> {
        Table::decode(&bytes).map(Table::to_buf).map_err(|_| FormatError::Invalid("a field table"))
    }
}

impl<T: Encodable> Encodable for Arc<T> {
    type Format = T::Format;

    fn to_format(&self) -> T::Format {
        T::to_format(self)
    }

    fn from_format(format: T::Format) -> Result<Self, FormatError> {
        T::from_format(format).map(Self::new)
    }

    fn level(&self) -> FormatLevel {
        T::level(self)
    }
}

impl<T: Encodable> Encodable for Box<T> {
    type Format = Box<T::Format>;

    fn to_format(&self) -> Self::Format {
        Box::new(T::to_format(self))
    }

    fn from_format(format: Self::Format) -> Result<Self, FormatError> {
        T::from_format(*format).map(Self::new)
    }

    fn level(&self) -> FormatLevel {
        T::level(self)
    }
}

impl<T: Encodable> Encodable for Option<T> {
    type Format = Option<T::Format>;

    fn to_format(&self) -> Self::Format {
        self.as_ref().map(T::to_format)
    }

    fn from_format(format: Self::Format) -> Result<Self, FormatError> {
        format.map(T::from_format).transpose()
    }

    fn level(&self) -> FormatLevel {
        self.as_ref().map_or(FormatLevel::FIRST, T::level)
    }
}

impl<T: Encodable> Encodable for Vec<T> {
    type Format = Vec<T::Format>;

    fn to_format(&self) -> Self::Format {
        self.iter().map(T::to_format).collect()
    }

    fn from_format(items: Self::Format) -> Result<Self, FormatError> {
        items.into_iter().map(T::from_format).collect()
    }

    fn level(&self) -> FormatLevel {
        self.iter().map(T::level).fold(FormatLevel::FIRST, FormatLevel::max)
    }
}

impl<K: Encodable<Format: Ord> + Ord, V: Encodable> Encodable for BTreeMap<K, V> {
    type Format = BTreeMap<K::Format, V::Format>;

    fn to_format(&self) -> Self::Format {
        self.iter().map(|(key, value)| (key.to_format(), value.to_format())).collect()
    }

    fn from_format(entries: Self::Format) -> Result<Self, FormatError> {
        entries.into_iter().map(<(K, V)>::from_format).collect()
    }

    fn level(&self) -> FormatLevel {
        self.values().map(V::level).fold(FormatLevel::FIRST, FormatLevel::max)
    }
}

impl<A: Encodable, B: Encodable> Encodable for (A, B) {
    type Format = (A::Format, B::Format);

    fn to_format(&self) -> Self::Format {
        (self.0.to_format(), self.1.to_format())
    }

    fn from_format((first, second): Self::Format) -> Result<Self, FormatError> {
        Ok((A::from_format(first)?, B::from_format(second)?))
    }

    fn level(&self) -> FormatLevel {
        self.0.level().max(self.1.level())
    }
}
