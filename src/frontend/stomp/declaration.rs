//! The queues and consumers that the headers of a frame ask for.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use md5::{Digest, Md5};
use wire::value::{ArrayBuf, TableBuf, Value};

use super::destination::StompDestination;
use super::error::Result;
use super::headers::{RequestHeaders, parse_flag, parse_number};
use crate::client::QueueDeclaration;
use crate::id::Name;

pub const SUBSCRIPTION_QUEUE_PREFIX: &str = "stomp-subscription-";

/// The headers that become a queue's arguments, by their type. They are RabbitMQ's choice, because any further one could
/// make a declaration differ from a queue that RabbitMQ has made for the same client.
const TEXT_ARGUMENTS: [&str; 4] = ["x-dead-letter-exchange", "x-dead-letter-routing-key", "x-max-age", "x-queue-type"];
const NUMBER_ARGUMENTS: [&str; 7] = [
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-stream-filter-size-bytes",
    "x-stream-max-segment-size-bytes",
];

/// What a SUBSCRIBE or UNSUBSCRIBE says of durability. `persistent` is the older name for `durable`.
pub fn durability(headers: &RequestHeaders<'_>) -> Option<bool> {
    headers.flag("durable").max(headers.flag("persistent"))
}

pub fn queue_declaration(
    name: Name,
    destination: &StompDestination<'_>,
    durable: Option<bool>,
    headers: &RequestHeaders<'_>,
) -> Result<QueueDeclaration> {
    let is_shared = matches!(destination, StompDestination::Queue(_));
    let durable = durable.unwrap_or(is_shared);
    let (exclusive, auto_delete) = match destination {
        StompDestination::Topic(_) => (false, true),
        StompDestination::Exchange { .. } => (true, true),
        _ => (!durable, !durable),
    };
    let mut arguments = TableBuf::default();
    for header in TEXT_ARGUMENTS {
        if let Some(text) = headers.get(header) {
            arguments.push(header, Value::String(text.trim_ascii()));
        }
    }
    for header in NUMBER_ARGUMENTS {
        if let Some(number) = headers.number(header)? {
            arguments.push(header, Value::I64(number));
        }
    }
    let exclusive = headers.flag("exclusive").unwrap_or(exclusive);
    let auto_delete = headers.flag("auto-delete").unwrap_or(auto_delete);
    Ok(QueueDeclaration { name, durable, exclusive, auto_delete, arguments })
}

/// The queue of a subscription to an exchange with this routing key. `None` if the broker is to make up a name.
pub fn subscription_queue(key: &str, headers: &RequestHeaders<'_>) -> Result<Option<Name>> {
    if let Some(name) = headers.name("x-queue-name")?.filter(|name| !name.is_empty()) {
        return Ok(Some(name.into()));
    }
    let id = headers.name("id")?.filter(|_| durability(headers) == Some(true));
    Ok(id.map(|id| durable_queue_name(key, id)))
}

/// RabbitMQ hashes Erlang's external form of a pair of strings. With the same name, a subscriber finds its queue again
/// after a move from RabbitMQ.
fn durable_queue_name(key: &str, id: &str) -> Name {
    const PAIR: [u8; 3] = [131, 104, 2];
    const EMPTY_STRING: u8 = 106;
    const STRING: u8 = 107;
    let mut hash = Md5::new_with_prefix(PAIR);
    for text in [key, id] {
        if text.is_empty() {
            hash.update([EMPTY_STRING]);
        } else {
            hash.update([&[STRING][..], &(text.len() as u16).to_be_bytes(), text.as_bytes()].concat());
        }
    }
    format!("{SUBSCRIPTION_QUEUE_PREFIX}{}", URL_SAFE_NO_PAD.encode(hash.finalize())).as_str().into()
}

pub fn consumer_arguments(headers: &RequestHeaders<'_>) -> Result<TableBuf> {
    let mut arguments = TableBuf::default();
    for (name, text) in headers.iter() {
        match name {
            b"x-priority" => arguments.push(name, Value::I64(parse_number("x-priority", text)?)),
            b"x-stream-offset" if let Some(offset) = stream_offset(text)? => arguments.push(name, offset),
            b"x-stream-filter" => {
                let values: ArrayBuf = text.split(|byte| *byte == b',').map(Value::String).collect();
                arguments.push(name, Value::Array(values.as_array()));
            }
            b"x-stream-match-unfiltered" if let Some(flag) = parse_flag(text) => {
                arguments.push(name, Value::Bool(flag))
            }
            _ => {}
        }
    }
    Ok(arguments)
}

/// As in RabbitMQ, a text of any other form, such as a bare number, leaves the default in force.
fn stream_offset(text: &[u8]) -> Result<Option<Value<'_>>> {
    if let Some(offset) = text.strip_prefix(b"offset=") {
        parse_number("x-stream-offset", offset).map(Value::I64).map(Some)
    } else if let Some(seconds) = text.strip_prefix(b"timestamp=") {
        parse_number("x-stream-offset", seconds).map(Value::Timestamp).map(Some)
    } else {
        Ok(matches!(text, b"first" | b"last" | b"next").then_some(Value::String(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hashes are those that Erlang's `term_to_binary` and `md5` give.
    #[test]
    fn a_durable_subscription_has_the_queue_that_rabbitmq_would_give_it() {
        let cases = [
            ("orders.*", "audit", "stomp-subscription-RnPrdaI8A1TrtlL19ozYrw"),
            ("", "audit", "stomp-subscription-0EhGAq4RpN4f-xIlsgiZEg"),
            ("ž", "1", "stomp-subscription-vpfNWmep2OD_TARRinhePA"),
        ];
        for (key, id, name) in cases {
            assert_eq!(durable_queue_name(key, id).as_str(), name);
        }
    }
}
