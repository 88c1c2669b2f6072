//! Writes values, each in its shortest encoding.

use super::value::{DESCRIBED, NULL};
use super::{List, Map, Value};
use crate::codec::{Reader, Writer};

const LIST: u8 = 0xc0;
const MAP: u8 = 0xc1;
const ARRAY: u8 = 0xe0;
/// Added to a format code whose size and count take four bytes each.
const WIDE: u8 = 0x10;

/// Anything that is written as one AMQP value.
pub trait Encode {
    fn encode(&self, out: &mut Vec<u8>);

    /// Whether a composite may leave it out if no other field follows.
    #[inline]
    fn is_default(&self) -> bool {
        false
    }
}

impl Encode for Value<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let mut put = |code: u8, data: &[u8]| {
            out.push(code);
            out.extend_from_slice(data);
        };
        match *self {
            Self::Null => put(NULL, &[]),
            Self::Bool(flag) => put(if flag { 0x41 } else { 0x42 }, &[]),
            Self::Ubyte(number) => put(0x50, &[number]),
            Self::Ushort(number) => put(0x60, &number.to_be_bytes()),
            Self::Uint(0) => put(0x43, &[]),
            Self::Uint(number @ ..=255) => put(0x52, &[number as u8]),
            Self::Uint(number) => put(0x70, &number.to_be_bytes()),
            Self::Ulong(0) => put(0x44, &[]),
            Self::Ulong(number @ ..=255) => put(0x53, &[number as u8]),
            Self::Ulong(number) => put(0x80, &number.to_be_bytes()),
            Self::Byte(number) => put(0x51, &number.to_be_bytes()),
            Self::Short(number) => put(0x61, &number.to_be_bytes()),
            Self::Int(number @ -128..=127) => put(0x54, &[number as u8]),
            Self::Int(number) => put(0x71, &number.to_be_bytes()),
            Self::Long(number @ -128..=127) => put(0x55, &[number as u8]),
            Self::Long(number) => put(0x81, &number.to_be_bytes()),
            Self::Float(number) => put(0x72, &number.to_be_bytes()),
            Self::Double(number) => put(0x82, &number.to_be_bytes()),
            Self::Decimal32(bytes) => put(0x74, &bytes),
            Self::Decimal64(bytes) => put(0x84, &bytes),
            Self::Decimal128(bytes) => put(0x94, &bytes),
            Self::Char(number) => put(0x73, &number.to_be_bytes()),
            Self::Timestamp(millis) => put(0x83, &millis.to_be_bytes()),
            Self::Uuid(bytes) => put(0x98, &bytes),
            Self::Binary(bytes) => put_sized(out, 0xa0, bytes),
            Self::String(text) => put_sized(out, 0xa1, text.as_bytes()),
            Self::Symbol(text) => put_sized(out, 0xa3, text.as_bytes()),
            Self::List(list) => put_encoded(out, LIST, list),
            Self::Map(map) => put_encoded(out, MAP, map.0),
            Self::Array(array) => put_encoded(out, ARRAY, array.0),
            Self::Described(described) => {
                put(DESCRIBED, described.descriptor);
                put(described.code, described.data);
            }
        }
    }

    fn is_default(&self) -> bool {
        matches!(self, Self::Null)
    }
}

fn put_size(out: &mut Vec<u8>, code: u8, size: usize) {
    match u8::try_from(size) {
        Ok(size) => out.extend_from_slice(&[code, size]),
        Err(_) => {
            out.push(code + WIDE);
            out.u32(size as u32);
        }
    }
}

fn put_sized(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    put_size(out, code, bytes.len());
    out.extend_from_slice(bytes);
}

/// Writes the start of a binary. Its `size` bytes must follow.
pub fn put_binary_head(out: &mut Vec<u8>, size: usize) {
    put_size(out, 0xa0, size);
}

/// Writes a descriptor of the standard. The value that it describes must follow.
#[inline]
pub fn put_descriptor(out: &mut Vec<u8>, code: u8) {
    out.extend_from_slice(&[DESCRIBED, 0x53, code]);
}

fn put_encoded(out: &mut Vec<u8>, code: u8, contents: List<'_>) {
    put_compound(out, code, |compound| {
        compound.count = contents.count;
        compound.out.extend_from_slice(contents.bytes);
    });
}

/// Takes the elements of a list, or the keys and values of a map in turn.
pub struct Compound<'a> {
    out: &'a mut Vec<u8>,
    count: u32,
}

impl Compound<'_> {
    #[inline]
    pub fn push(&mut self, element: &impl Encode) {
        element.encode(self.element());
    }

    /// Counts one more element, which the caller must append to the returned bytes.
    #[inline]
    pub fn element(&mut self) -> &mut Vec<u8> {
        self.count += 1;
        self.out
    }

    pub fn entry(&mut self, key: Value<'_>, value: Value<'_>) {
        self.push(&key);
        self.push(&value);
    }
}

/// Begins with the short form, and moves the contents in the rare case that they do not fit it.
#[inline]
fn put_compound(out: &mut Vec<u8>, code: u8, fill: impl FnOnce(&mut Compound<'_>)) {
    let start = out.len();
    out.extend_from_slice(&[code, 0, 0]);
    let mut compound = Compound { out, count: 0 };
    fill(&mut compound);
    let (count, size) = (compound.count, out.len() - start - 3);
    match (u8::try_from(size + 1), u8::try_from(count)) {
        _ if code == LIST && count == 0 => {
            out.truncate(start);
            out.push(0x45);
        }
        (Ok(size), Ok(count)) => out[start + 1..start + 3].copy_from_slice(&[size, count]),
        _ => {
            let head = [code + WIDE].into_iter().chain((size as u32 + 4).to_be_bytes()).chain(count.to_be_bytes());
            out.splice(start..start + 3, head);
        }
    }
}

#[inline]
pub fn put_list(out: &mut Vec<u8>, fill: impl FnOnce(&mut Compound<'_>)) {
    put_compound(out, LIST, fill);
}

#[inline]
pub fn put_map(out: &mut Vec<u8>, fill: impl FnOnce(&mut Compound<'_>)) {
    put_compound(out, MAP, fill);
}

/// Writes an array of binaries, strings, symbols or maps. `like` is any value of that type, and the elements of other
/// types are left out.
pub fn put_array<'a>(out: &mut Vec<u8>, like: Value<'_>, elements: impl IntoIterator<Item = Value<'a>>) {
    let parts = |value| match value {
        Value::Binary(bytes) => Some((0xa0, None, bytes)),
        Value::String(text) => Some((0xa1, None, text.as_bytes())),
        Value::Symbol(text) => Some((0xa3, None, text.as_bytes())),
        Value::Map(Map(list)) => Some((MAP, Some(list.count), list.bytes)),
        _ => None,
    };
    let code = parts(like).expect("the caller names one of the four types").0;
    put_compound(out, ARRAY, |array| {
        array.out.push(code + WIDE);
        for element in elements {
            if let Some((_, count, bytes)) = parts(element).filter(|parts| parts.0 == code) {
                let out = array.element();
                out.u32(bytes.len() as u32 + if count.is_some() { 4 } else { 0 });
                out.extend(count.into_iter().flat_map(u32::to_be_bytes));
                out.extend_from_slice(bytes);
            }
        }
    });
}

/// An owned [`Value`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueBuf(Vec<u8>);

impl ValueBuf {
    /// `write` must append exactly one value.
    pub fn with(write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = Vec::new();
        write(&mut bytes);
        Self(bytes)
    }

    pub fn of(value: &impl Encode) -> Self {
        Self::with(|out| value.encode(out))
    }

    pub fn symbols<'a>(symbols: impl IntoIterator<Item = &'a str>) -> Self {
        Self::with(|out| put_array(out, Value::Symbol(""), symbols.into_iter().map(Value::Symbol)))
    }

    pub fn map<'a>(entries: impl IntoIterator<Item = (Value<'a>, Value<'a>)>) -> Self {
        Self::with(|out| put_map(out, |map| entries.into_iter().for_each(|(key, value)| map.entry(key, value))))
    }

    /// A map whose keys are symbols.
    pub fn fields<'a>(entries: impl IntoIterator<Item = (&'a str, Value<'a>)>) -> Self {
        Self::map(entries.into_iter().map(|(key, value)| (Value::Symbol(key), value)))
    }

    pub fn as_value(&self) -> Value<'_> {
        Value::read(&mut Reader::new(&self.0)).expect("it was made from one value")
    }

    pub fn as_map(&self) -> Option<Map<'_>> {
        if let Value::Map(map) = self.as_value() { Some(map) } else { None }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}
