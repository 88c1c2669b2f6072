//! The arguments of Create and CreateSuperStream, which are text, and have names without `x-`.

use wire::stream::StringMap;
use wire::value::{TableBuf, Value};

use crate::catalog::arguments::{self, Argument, ValueRule};
use crate::refusal::{Refusal, RefusalKind};

/// As in RabbitMQ, any other argument is dropped.
const KNOWN: [Argument; 6] = [
    arguments::MAX_LENGTH_BYTES,
    arguments::MAX_AGE,
    arguments::STREAM_SEGMENT_SIZE,
    arguments::STREAM_FILTER_SIZE,
    arguments::INITIAL_CLUSTER_SIZE,
    arguments::LEADER_LOCATOR,
];

/// The queue arguments that the text stands for. The catalog checks their values.
pub fn queue_arguments(given: StringMap<'_>) -> Result<TableBuf, Refusal> {
    let mut table = TableBuf::default();
    for argument in &KNOWN {
        let Some(text) = given.get(argument.policy_key()) else { continue };
        let invalid = |_| RefusalKind::Invalid.because(format!("{} must be an integer", argument.policy_key()));
        let is_integer = matches!(argument.rule, ValueRule::Integer { .. });
        table.push(
            argument.name,
            if is_integer { Value::I64(text.parse().map_err(invalid)?) } else { Value::text(text) },
        );
    }
    Ok(table)
}
