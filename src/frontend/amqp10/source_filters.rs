//! Turns the filter set of a link's source into what its consumer asks of a stream.

use bytes::Bytes;
use wire::amqp10::{Map, Value, ValueBuf, condition};

use super::error::{ErrorScope, Result};
use crate::client::named_start;
use crate::command::{FilterExpression, ReadFrom, ReadOptions};
use crate::id::Millis;
use crate::limits;
use crate::stream::MessageFilter;

#[derive(Clone, Copy, PartialEq, Eq)]
enum SourceFilter {
    Offset,
    FilterValues,
    MatchUnfiltered,
    Properties,
    ApplicationProperties,
    Sql,
}

impl SourceFilter {
    /// The descriptor says what a filter is. Some clients send RabbitMQ's own filters without one, and then the name does.
    fn identify<'a>(name: Value<'a>, filter: Value<'a>) -> Option<(Self, Value<'a>)> {
        let (descriptor, value) = match filter {
            Value::Described(described) => (described.descriptor().ok()?, described.value().ok()?),
            _ if name.as_text()?.starts_with("rabbitmq:") => (name, filter),
            _ => return None,
        };
        let kind = match descriptor {
            Value::Symbol("rabbitmq:stream-offset-spec") => Self::Offset,
            Value::Symbol("rabbitmq:stream-filter") => Self::FilterValues,
            Value::Symbol("rabbitmq:stream-match-unfiltered") => Self::MatchUnfiltered,
            Value::Symbol("amqp:properties-filter") | Value::Ulong(0x173) => Self::Properties,
            Value::Symbol("amqp:application-properties-filter") | Value::Ulong(0x174) => Self::ApplicationProperties,
            Value::Symbol("amqp:sql-filter") | Value::Ulong(0x120) => Self::Sql,
            _ => return None,
        };
        Some((kind, value))
    }

    /// Adds the filter to `options`, or says why it cannot be applied.
    fn apply(self, value: Value<'_>, options: &mut ReadOptions, now: Millis) -> std::result::Result<(), Box<str>> {
        let encoded = || Bytes::from(ValueBuf::of(&value).into_bytes());
        let mut add = |expression| {
            MessageFilter::parse(&expression).map_err(|refusal| refusal.reason)?;
            options.expressions.push(expression);
            Ok(())
        };
        match (self, value) {
            (Self::Offset, _) => {
                let expected = "an offset must be first, last, next, a number, a timestamp or an interval such as 10m";
                options.from = read_from(value, now).ok_or(expected)?;
            }
            (Self::FilterValues, _) => {
                let expected = || format!("expected 1 to {} strings as filter values", limits::FILTER_VALUES);
                options.filter_values = filter_values(value).ok_or_else(expected)?;
            }
            (Self::MatchUnfiltered, Value::Bool(flag)) => options.match_unfiltered = flag,
            (Self::Properties, _) => return add(FilterExpression::Properties(encoded())),
            (Self::ApplicationProperties, _) => return add(FilterExpression::ApplicationProperties(encoded())),
            (Self::Sql, Value::String(text)) => return add(FilterExpression::Sql(text.into())),
            (Self::MatchUnfiltered | Self::Sql, _) => return Err("its value has the wrong type".into()),
        }
        Ok(())
    }
}

/// Also returns the map of the filters that are in force. Only the first filter of each kind counts, and one that is
/// unknown or invalid is left out. An invalid offset is refused instead, since any other start could skip messages.
pub fn read_options(filters: Map<'_>, now: Millis) -> Result<(ReadOptions, ValueBuf)> {
    let (mut options, mut seen, mut in_force) = (ReadOptions::default(), Vec::new(), Vec::new());
    for (name, filter) in filters.iter() {
        let Some((kind, value)) = SourceFilter::identify(name, filter) else { continue };
        if seen.contains(&kind) {
            continue;
        }
        seen.push(kind);
        match kind.apply(value, &mut options, now) {
            Ok(()) => in_force.push((name, filter)),
            Err(reason) if kind == SourceFilter::Offset => {
                return Err(ErrorScope::Link.error(condition::INVALID_FIELD, reason));
            }
            Err(reason) => tracing::warn!(reason = &*reason, "leaving a filter out of a link"),
        }
    }
    Ok((options, ValueBuf::map(in_force)))
}

fn read_from(value: Value<'_>, now: Millis) -> Option<ReadFrom> {
    match value {
        Value::String(text) | Value::Symbol(text) => named_start(text, now),
        Value::Timestamp(millis) => Some(ReadFrom::Time(millis.try_into().unwrap_or(0))),
        Value::Ulong(offset) => Some(ReadFrom::Offset(offset)),
        _ => value.as_integer()?.try_into().ok().map(ReadFrom::Offset),
    }
}

fn filter_values(value: Value<'_>) -> Option<Vec<Bytes>> {
    let elements = match value {
        Value::List(list) => Vec::from_iter(list.iter().take(limits::FILTER_VALUES + 1)),
        Value::Array(array) => Vec::from_iter(array.iter().take(limits::FILTER_VALUES + 1)),
        _ => vec![value],
    };
    if !(1..=limits::FILTER_VALUES).contains(&elements.len()) {
        return None;
    }
    elements.into_iter().map(|element| Some(Bytes::copy_from_slice(element.as_text()?.as_bytes()))).collect()
}
