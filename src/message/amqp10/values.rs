//! Converts between the values of AMQP 1.0 and the field values of AMQP 0-9-1.

use foldhash::HashSet;
use wire::amqp10::{self, Compound, Encode, Map, put_list, put_map};
use wire::value::{ArrayBuf, Table, TableBuf, Value};

use crate::limits;

/// RabbitMQ passes on a longer string of AMQP 0-9-1 as a binary.
const LONGEST_CHECKED_TEXT_BYTES: usize = 4096;
const UUID_PREFIX: &str = "urn:uuid:";

/// Calls `take` with the field value for `value`, unless AMQP 0-9-1 has nothing like it.
pub fn with_field_value(value: amqp10::Value<'_>, take: &mut dyn FnMut(Value<'_>)) {
    use amqp10::Value::*;
    match value {
        Null => take(Value::Void),
        Bool(flag) => take(Value::Bool(flag)),
        Ubyte(number) => take(Value::U8(number)),
        Ushort(number) => take(Value::U16(number)),
        Uint(number) => take(Value::U32(number)),
        Ulong(number) => match number.try_into() {
            Ok(number) => take(Value::I64(number)),
            Err(_) => take(Value::text(&number.to_string())),
        },
        Byte(number) => take(Value::I8(number)),
        Short(number) => take(Value::I16(number)),
        Int(number) => take(Value::I32(number)),
        Long(number) => take(Value::I64(number)),
        Float(number) => take(Value::F32(number)),
        Double(number) => take(Value::F64(number)),
        Char(code) => take(Value::text(char::from_u32(code).unwrap_or('\u{fffd}').encode_utf8(&mut [0; 4]))),
        Timestamp(millis @ 0..) => take(Value::Timestamp(millis.unsigned_abs() / 1000)),
        Uuid(bytes) => take(Value::text(&uuid_to_urn(bytes))),
        Binary(bytes) => take(Value::String(bytes)),
        String(text) | Symbol(text) => take(Value::text(text)),
        List(list) => take(Value::Array(to_array(&mut list.iter()).as_array())),
        Array(array) => take(Value::Array(to_array(&mut array.iter()).as_array())),
        Map(map) => take(Value::Table(map_to_table(map).as_table())),
        Described(described) => with_field_value(described.value().unwrap_or_default(), take),
        Decimal32(_) | Decimal64(_) | Decimal128(_) | Timestamp(_) => {}
    }
}

fn to_array(elements: &mut dyn Iterator<Item = amqp10::Value<'_>>) -> ArrayBuf {
    let mut array = ArrayBuf::default();
    for element in elements {
        with_field_value(element, &mut |value| array.push(value));
    }
    array
}

/// Adds a field, unless its name is too long or its value cannot be converted.
pub fn push_field(table: &mut TableBuf, name: &str, value: amqp10::Value<'_>) {
    if name.len() <= limits::NAME_BYTES {
        with_field_value(value, &mut |value| table.push(name, value));
    }
}

/// Entries whose keys are not text are left out.
pub fn map_to_table(map: Map<'_>) -> TableBuf {
    let mut table = TableBuf::default();
    for (name, value) in map.named() {
        push_field(&mut table, name, value);
    }
    table
}

/// A field value, which is written as the value of AMQP 1.0 that comes nearest to it.
pub struct ConvertedField<'a>(pub Value<'a>);

impl Encode for ConvertedField<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        use amqp10::Value::*;
        let scalar = match self.0 {
            Value::Array(array) => {
                return put_list(out, |list| array.iter().for_each(|element| list.push(&ConvertedField(element))));
            }
            Value::Table(table) => return put_map(out, |map| put_fields(map, table, |name| Symbol(name))),
            Value::Void => Null,
            Value::Bool(flag) => Bool(flag),
            Value::U8(number) => Ubyte(number),
            Value::U16(number) => Ushort(number),
            Value::U32(number) => Uint(number),
            Value::I8(number) => Byte(number),
            Value::I16(number) => Short(number),
            Value::I32(number) => Int(number),
            Value::I64(number) => Long(number),
            Value::F32(number) => Float(number),
            Value::F64(number) => Double(number),
            Value::Decimal { scale, digits } => Double(f64::from(digits) / 10f64.powi(scale.into())),
            Value::Timestamp(seconds) => Timestamp(seconds_to_millis(seconds)),
            Value::String(bytes) if bytes.len() <= LONGEST_CHECKED_TEXT_BYTES && !bytes.contains(&0) => text_of(bytes),
            Value::String(bytes) | Value::Bytes(bytes) => Binary(bytes),
        };
        scalar.encode(out);
    }
}

/// A string, or a binary if the bytes are not UTF-8.
#[inline]
pub fn text_of(bytes: &[u8]) -> amqp10::Value<'_> {
    str::from_utf8(bytes).map_or(amqp10::Value::Binary(bytes), amqp10::Value::String)
}

pub fn seconds_to_millis(seconds: u64) -> i64 {
    seconds.saturating_mul(1000).try_into().unwrap_or(i64::MAX)
}

/// The first field of each name that is UTF-8. A map of AMQP 1.0 must not repeat a key.
pub fn distinct_fields(table: Table<'_>) -> impl Iterator<Item = (&str, Value<'_>)> {
    let mut seen = HashSet::default();
    let named = table.iter().filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value)));
    named.filter(move |(name, _)| seen.insert(*name))
}

fn put_fields(map: &mut Compound<'_>, table: Table<'_>, key: fn(&str) -> amqp10::Value<'_>) {
    for (name, value) in distinct_fields(table) {
        map.push(&key(name));
        map.push(&ConvertedField(value));
    }
}

/// Writes a map whose keys are strings.
pub fn put_table_as_map(out: &mut Vec<u8>, table: Table<'_>) {
    put_map(out, |map| put_fields(map, table, |name| amqp10::Value::String(name)));
}

pub fn uuid_to_urn(bytes: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
    format!("{UUID_PREFIX}{}", groups.join("-"))
}

pub fn urn_to_uuid(text: &[u8]) -> Option<[u8; 16]> {
    let text = str::from_utf8(text).ok()?;
    let bytes = u128::from_str_radix(&text.strip_prefix(UUID_PREFIX)?.replace('-', ""), 16).ok()?.to_be_bytes();
    uuid_to_urn(bytes).eq_ignore_ascii_case(text).then_some(bytes)
}
