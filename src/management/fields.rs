//! Typed access to the fields of a JSON object from a request or a definitions file.

use serde_json::{Map, Value};
use wire::value::TableBuf;

use super::error::{ApiError, Result};
use super::json;
use crate::id::Name;
use crate::limits;

/// A JSON object whose getters fail with a message that names the field. As in RabbitMQ, numbers and booleans may be
/// given as strings, and `null` counts as a missing field.
#[derive(Debug, Default)]
pub struct JsonFields(Map<String, Value>);

impl JsonFields {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = bytes {
            return Err(ApiError::bad("this is UTF-16; save it as UTF-8"));
        }
        let value = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
        Self::of(value.map_err(|error| ApiError::bad(format!("not_json: {error}")))?)
    }

    /// Accepts an object, or `[]`, which is how old versions of RabbitMQ write an empty object.
    pub fn of(value: Value) -> Result<Self> {
        match value {
            Value::Object(fields) => Ok(Self(fields)),
            Value::Array(items) if items.is_empty() => Ok(Self::default()),
            _ => Err(ApiError::bad("expected a JSON object")),
        }
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    fn read<'a, T>(
        &'a self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.get(key)
            .map(|value| read(value).ok_or_else(|| ApiError::bad(format!("'{key}' must be {expected}"))))
            .transpose()
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.read(key, "a string", Value::as_str)
    }

    pub fn required(&self, key: &str) -> Result<&str> {
        self.text(key)?.ok_or_else(|| missing(key))
    }

    /// A string that must fit into an AMQP short string.
    pub fn short(&self, key: &str) -> Result<Option<Name>> {
        self.text(key)?.map(|text| short(key, text)).transpose()
    }

    pub fn name(&self, key: &str) -> Result<Name> {
        self.short(key)?.ok_or_else(|| missing(key))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.read(key, "true or false", |value| value.as_bool().or_else(|| value.as_str()?.parse().ok()))
    }

    pub fn integer(&self, key: &str) -> Result<Option<i64>> {
        self.read(key, "an integer", |value| value.as_i64().or_else(|| value.as_str()?.parse().ok()))
    }

    pub fn count(&self, key: &str) -> Result<Option<u64>> {
        self.read(key, "an integer of at least 0", |value| value.as_u64().or_else(|| value.as_str()?.parse().ok()))
    }

    /// A limit. A negative number means that there is no limit.
    pub fn limit(&self, key: &str) -> Result<Option<u64>> {
        Ok(self.integer(key)?.and_then(|limit| limit.try_into().ok()))
    }

    /// Names, given either as a list of strings or as one string with commas.
    pub fn names(&self, key: &str) -> Result<Option<Vec<Name>>> {
        let texts: Option<Vec<_>> = self.read(key, "a list of strings", |value| match value {
            Value::String(text) => Some(text.split(',').map(str::trim).collect()),
            _ => value.as_array()?.iter().map(Value::as_str).collect(),
        })?;
        texts.map(|texts| texts.into_iter().map(|text| short(key, text)).collect()).transpose()
    }

    /// Like [`Self::names`], but each is trimmed and empty ones are dropped.
    pub fn tags(&self, key: &str) -> Result<Option<Vec<Name>>> {
        let tidy =
            |tags: Vec<Name>| tags.iter().map(|it| it.trim()).filter(|it| !it.is_empty()).map(Name::from).collect();
        Ok(self.names(key)?.map(tidy))
    }

    /// A nested object, which is empty if the field is missing.
    pub fn object(&self, key: &str) -> Result<Self> {
        Ok(self.read(key, "an object", |value| Self::of(value.clone()).ok())?.unwrap_or_default())
    }

    pub fn table(&self, key: &str) -> Result<TableBuf> {
        json::to_table(&self.object(key)?.0).map_err(|reason| ApiError::bad(format!("'{key}' {reason}")))
    }

    /// Removes a list from the object and returns it. A missing list is empty.
    pub fn take_list(&mut self, key: &str) -> Result<Vec<Value>> {
        match self.0.remove(key) {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => Err(ApiError::bad(format!("'{key}' must be a list"))),
        }
    }
}

pub fn missing(key: &str) -> ApiError {
    ApiError::bad(format!("'{key}' is missing"))
}

pub fn short(what: &str, text: &str) -> Result<Name> {
    if text.len() > limits::NAME_BYTES {
        return Err(ApiError::bad(format!("'{what}' is longer than {} bytes", limits::NAME_BYTES)));
    }
    Ok(text.into())
}
