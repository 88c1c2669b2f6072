//! Converts AMQP field tables to JSON and back.

use base64::prelude::*;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value as Json};
use wire::value::{ArrayBuf, Table, TableBuf, Value};

use crate::frontend::FRAME_MAX_BYTES;
use crate::limits;

/// The largest table. It leaves room in a frame for the names that go with it.
const TABLE_BYTES: usize = FRAME_MAX_BYTES as usize - 4096;

/// Serialises an AMQP field value as JSON, in the way that RabbitMQ's API does.
#[derive(Clone, Copy)]
pub struct ValueAsJson<'a>(pub Value<'a>);

impl<'a> ValueAsJson<'a> {
    pub fn table(table: &'a TableBuf) -> Self {
        Self(Value::Table(table.as_table()))
    }
}

impl Serialize for ValueAsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Bool(flag) => flag.serialize(out),
            Value::F32(number) => number.serialize(out),
            Value::F64(number) => number.serialize(out),
            Value::Decimal { scale, digits } => (f64::from(digits) / 10f64.powi(scale.into())).serialize(out),
            Value::Timestamp(seconds) => seconds.serialize(out),
            Value::String(bytes) | Value::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) => text.serialize(out),
                Err(_) => format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)).serialize(out),
            },
            Value::Array(items) => out.collect_seq(items.iter().map(ValueAsJson)),
            Value::Table(table) => EntriesAsJson(table.iter()).serialize(out),
            other => other.as_integer().serialize(out),
        }
    }
}

/// Serialises any iterator over table fields as a JSON object.
pub struct EntriesAsJson<I>(pub I);

impl<'a, I: Iterator<Item = (&'a [u8], Value<'a>)> + Clone> Serialize for EntriesAsJson<I> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.clone().map(|(name, value)| (String::from_utf8_lossy(name), ValueAsJson(value))))
    }
}

/// Converts a JSON object to a field table. Fails if AMQP could not carry it: too large, too deep, or with too long a
/// key.
pub fn to_table(fields: &Map<String, Json>) -> Result<TableBuf, String> {
    let table = build_table(fields)?;
    let bytes = table.as_table().as_bytes();
    Table::decode(bytes).map_err(|_| format!("is nested deeper than {}", wire::value::TABLE_DEPTH))?;
    if bytes.len() > TABLE_BYTES { Err(format!("takes more than {TABLE_BYTES} bytes")) } else { Ok(table) }
}

fn build_table(fields: &Map<String, Json>) -> Result<TableBuf, String> {
    let mut table = TableBuf::default();
    for (name, value) in fields {
        if name.len() > limits::NAME_BYTES {
            return Err(format!("has a key that is longer than {} bytes", limits::NAME_BYTES));
        }
        with_value(value, &mut |value| table.push(name, value))?;
    }
    Ok(table)
}

fn with_value(json: &Json, take: &mut dyn FnMut(Value<'_>)) -> Result<(), String> {
    match json {
        Json::Null => take(Value::Void),
        Json::Bool(flag) => take(Value::Bool(*flag)),
        Json::Number(number) => {
            take(number.as_i64().map_or(Value::F64(number.as_f64().unwrap_or_default()), Value::I64))
        }
        Json::String(text) => take(Value::text(text)),
        Json::Object(fields) => take(Value::Table(build_table(fields)?.as_table())),
        Json::Array(items) => {
            let mut array = ArrayBuf::default();
            items.iter().try_for_each(|item| with_value(item, &mut |value| array.push(value)))?;
            take(Value::Array(array.as_array()));
        }
    }
    Ok(())
}
