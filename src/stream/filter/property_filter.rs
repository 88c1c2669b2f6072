//! `amqp:properties-filter` and `amqp:application-properties-filter`: maps of which every entry must match.

use wire::amqp10::{Map, Sections, Value};

use super::field::{PropertyField, scalar_of};
use super::invalid;
use super::scalar::{Scalar, ScalarBuf};
use crate::limits::FILTER_FIELDS;
use crate::refusal::Refusal;

/// What a filter asks of one field.
#[derive(Debug)]
enum ReferenceValue {
    Any,
    Equal(ScalarBuf),
    Prefix(Box<str>),
    Suffix(Box<str>),
}

impl ReferenceValue {
    fn parse(value: Value<'_>) -> Result<Self, Refusal> {
        let scalar = match value {
            Value::Null => return Ok(Self::Any),
            Value::String(text) if text.starts_with('&') => return Self::parse_modified(&text[1..]),
            _ => scalar_of(value),
        };
        if scalar.is_null() {
            return Err(invalid("a value has a type that cannot be compared"));
        }
        Ok(Self::Equal(ScalarBuf::of(scalar)))
    }

    /// `text` is what follows the `&` of a string.
    fn parse_modified(text: &str) -> Result<Self, Refusal> {
        match text.split_at_checked(2) {
            Some(("p:", prefix)) => Ok(Self::Prefix(prefix.into())),
            Some(("s:", suffix)) => Ok(Self::Suffix(suffix.into())),
            _ if text.starts_with('&') => Ok(Self::Equal(ScalarBuf::Bytes(text.as_bytes().into()))),
            _ => Err(invalid("a string that starts with & must start with &p:, &s: or &&")),
        }
    }

    fn matches(&self, value: Scalar<'_>) -> bool {
        match self {
            Self::Any => true,
            Self::Equal(expected) => expected.as_scalar().equals(value),
            Self::Prefix(prefix) => value.as_bytes().is_some_and(|bytes| bytes.starts_with(prefix.as_bytes())),
            Self::Suffix(suffix) => value.as_bytes().is_some_and(|bytes| bytes.ends_with(suffix.as_bytes())),
        }
    }
}

fn decode_map(encoded: &[u8]) -> Result<Map<'_>, Refusal> {
    match Value::decode(encoded) {
        Ok(Value::Map(map)) if !map.is_empty() && map.iter().nth(FILTER_FIELDS).is_none() => Ok(map),
        _ => Err(invalid(format_args!("expected a map with 1 to {FILTER_FIELDS} entries"))),
    }
}

#[derive(Debug)]
pub struct PropertiesFilter(Vec<(&'static PropertyField, ReferenceValue)>);

impl PropertiesFilter {
    pub fn parse(encoded: &[u8]) -> Result<Self, Refusal> {
        let entries = decode_map(encoded)?.iter().map(|(key, value)| {
            let field = if let Value::Symbol(name) = key { PropertyField::named(name) } else { None };
            match field {
                Some(field) if (field.can_hold)(value) => Ok((field, ReferenceValue::parse(value)?)),
                Some(_) => Err(invalid("a value does not have the type of its property")),
                None => Err(invalid("a key is not the symbol of a property")),
            }
        });
        entries.collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, sections: &Sections<'_>) -> bool {
        let properties = sections.properties().unwrap_or_default();
        self.0.iter().all(|(field, reference)| reference.matches(field.value_in(&properties)))
    }
}

#[derive(Debug)]
pub struct ApplicationPropertiesFilter(Vec<(Box<str>, ReferenceValue)>);

impl ApplicationPropertiesFilter {
    pub fn parse(encoded: &[u8]) -> Result<Self, Refusal> {
        let entries = decode_map(encoded)?.iter().map(|(key, value)| match key {
            Value::String(name) => Ok((name.into(), ReferenceValue::parse(value)?)),
            _ => Err(invalid("a key is not a string")),
        });
        entries.collect::<Result<_, _>>().map(Self)
    }

    /// Reads the message's map once, however many entries the filter has.
    pub fn matches(&self, sections: &Sections<'_>) -> bool {
        let mut is_matched = [false; FILTER_FIELDS];
        for (key, value) in sections.application_properties().unwrap_or_default().named() {
            for ((name, reference), is_matched) in self.0.iter().zip(&mut is_matched) {
                if **name == *key {
                    *is_matched = reference.matches(scalar_of(value));
                }
            }
        }
        !is_matched[..self.0.len()].contains(&false)
    }
}
