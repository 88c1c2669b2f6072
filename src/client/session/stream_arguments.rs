//! The arguments by which a consumer says where in a stream it starts, and what it wants of it.

use bytes::Bytes;
use wire::value::{Table, Value};

use crate::catalog::{QueueDefinition, StreamSettings};
use crate::command::{ReadFrom, ReadOptions};
use crate::id::Millis;
use crate::limits;
use crate::refusal::Refusal;

const OFFSET: &str = "x-stream-offset";
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";

/// Parses `first`, `last`, `next`, or an age such as `1h`, which counts back from `wall_time`.
pub fn named_start(name: &str, wall_time: Millis) -> Option<ReadFrom> {
    Some(match name {
        "first" => ReadFrom::First,
        "last" => ReadFrom::Last,
        "next" => ReadFrom::Next,
        age => ReadFrom::Time(wall_time.saturating_sub(StreamSettings::parse_age(Value::text(age))?)),
    })
}

/// The options that the arguments of a consumer give.
pub fn read_options(arguments: Table<'_>, stream: &QueueDefinition, wall_time: Millis) -> Result<ReadOptions, Refusal> {
    let invalid = |name, expected: &str| stream.resource().invalid_argument(name, expected);
    let from = match arguments.get(OFFSET) {
        None => Some(ReadFrom::Next),
        Some(Value::Timestamp(seconds)) => Some(ReadFrom::Time(seconds.saturating_mul(1000))),
        Some(value) => match value.as_integer() {
            Some(offset) => Some(ReadFrom::Offset(offset.max(0) as u64)),
            None => value.as_text().and_then(|name| named_start(name, wall_time)),
        },
    };
    let from =
        from.ok_or_else(|| invalid(OFFSET, "first, last, next, an offset, a timestamp, or an age such as 1h"))?;
    let filter_values: Option<Vec<_>> = match arguments.get(FILTER) {
        None => Some(Vec::new()),
        Some(Value::Array(values)) => {
            values.iter().map(|value| value.as_string().map(Bytes::copy_from_slice)).collect()
        }
        Some(value) => value.as_string().map(|value| vec![Bytes::copy_from_slice(value)]),
    };
    let filter_values = filter_values.filter(|values| values.len() <= limits::FILTER_VALUES).ok_or_else(|| {
        invalid(FILTER, &format!("a string, or an array of at most {} strings", limits::FILTER_VALUES))
    })?;
    let match_unfiltered = match arguments.get(MATCH_UNFILTERED) {
        None => false,
        Some(Value::Bool(flag)) => flag,
        Some(_) => return Err(invalid(MATCH_UNFILTERED, "a boolean")),
    };
    Ok(ReadOptions { from, filter_values, match_unfiltered, ..ReadOptions::default() })
}
