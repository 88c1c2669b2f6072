//! Reads and writes the field types of methods and properties. The `methods!` and `properties!` tables expand to calls
//! of these functions.

use crate::codec::{DecodeError, Reader, Writer};
use crate::value::Table;

/// Reads the fields of a method or of a property list in order. Neighbouring bits share an octet, lowest bit first.
pub struct FieldReader<'a> {
    reader: Reader<'a>,
    bits: u8,
    bits_left: u8,
}

/// Writes the fields that [`FieldReader`] reads.
pub struct FieldWriter<'a> {
    out: &'a mut Vec<u8>,
    next_bit: u8,
}

/// The Rust type of each wire type. A `text` is a short string that must be UTF-8, and a `short` one that need not be.
macro_rules! field_type {
    (bit, $l:lifetime) => { bool };
    (text, $l:lifetime) => { &$l str };
    (short, $l:lifetime) => { &$l [u8] };
    (long, $l:lifetime) => { &$l [u8] };
    (table, $l:lifetime) => { Table<$l> };
    ($integer:ident, $l:lifetime) => { $integer };
}
pub(super) use field_type;

macro_rules! whole_octets {
    ($($name:ident)*) => {
        impl<'a> FieldReader<'a> {$(
            #[inline]
            pub fn $name(&mut self) -> Result<field_type!($name, 'a), DecodeError> {
                self.bits_left = 0;
                self.reader.$name()
            }
        )*}

        impl FieldWriter<'_> {$(
            #[inline]
            pub fn $name(&mut self, value: field_type!($name, '_)) {
                self.next_bit = 0;
                self.out.$name(value);
            }
        )*}
    };
}
whole_octets!(u8 u16 u32 u64 short text long);

impl<'a> FieldReader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { reader: Reader::new(bytes), bits: 0, bits_left: 0 }
    }

    #[inline]
    pub fn bit(&mut self) -> Result<bool, DecodeError> {
        if self.bits_left == 0 {
            self.bits = self.reader.u8()?;
            self.bits_left = 8;
        }
        let set = self.bits & 1 == 1;
        self.bits >>= 1;
        self.bits_left -= 1;
        Ok(set)
    }

    #[inline]
    pub fn table(&mut self) -> Result<Table<'a>, DecodeError> {
        Table::decode(self.long()?)
    }

    #[inline]
    pub fn finish(self) -> Result<(), DecodeError> {
        self.reader.finish()
    }
}

impl<'a> FieldWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, next_bit: 0 }
    }

    #[inline]
    pub fn bit(&mut self, set: bool) {
        match self.out.last_mut() {
            Some(octet) if self.next_bit != 0 => *octet |= u8::from(set) * self.next_bit,
            _ => {
                self.out.push(set.into());
                self.next_bit = 1;
            }
        }
        self.next_bit <<= 1;
    }

    #[inline]
    pub fn table(&mut self, table: Table<'_>) {
        self.long(table.as_bytes());
    }
}
