//! RabbitMQ's destinations, and the exchanges and routing keys that they stand for.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use wire::stomp::put_escaped;

use super::StompSettings;
use super::error::{Result, StompError, excerpt};
use super::headers::RequestHeaders;
use crate::limits;

pub const TEMP_QUEUE_PREFIX: &str = "/temp-queue/";
const TOPIC_EXCHANGE: &str = "amq.topic";
/// The bytes of a name that the destination of a MESSAGE percent-encodes, besides those that are not ASCII.
const ENCODED_IN_NAMES: &AsciiSet = &CONTROLS.add(b'/').add(b'%').remove(0x7f);

#[derive(Debug, PartialEq, Eq)]
pub enum StompDestination<'a> {
    /// A queue that is declared when it is used.
    Queue(Cow<'a, str>),
    ExistingQueue(Cow<'a, str>),
    Topic(Cow<'a, str>),
    Exchange {
        name: Cow<'a, str>,
        key: Cow<'a, str>,
    },
}

impl<'a> StompDestination<'a> {
    pub fn in_headers(headers: &'a RequestHeaders<'_>) -> Result<Self> {
        let missing = || StompError::bad_request("Missing destination", "the frame needs the header 'destination'");
        Self::parse(headers.get("destination").ok_or_else(missing)?)
    }

    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let invalid = |fault| StompError::bad_request("Invalid destination", format!("'{}' {fault}", excerpt(bytes)));
        let text = str::from_utf8(bytes).map_err(|_| invalid("is not UTF-8"))?;
        let key = |part: &'a str| {
            let key: Cow<'a, str> = if part.contains('%') { part.replace("%2F", "/").into() } else { part.into() };
            if key.len() > limits::NAME_BYTES { Err(invalid("has a name that is too long")) } else { Ok(key) }
        };
        let name = |part: &'a str| match part {
            "" => Err(invalid("lacks a name")),
            _ if part.contains('/') => Err(invalid("has too many parts; a slash in a name is written %2F")),
            _ => key(part),
        };
        if !text.contains('/') {
            return name(text).map(Self::Queue);
        }
        let path = text.strip_prefix('/').unwrap_or_default();
        match path.split_once('/').unwrap_or((path, "")) {
            ("queue", queue) => name(queue).map(Self::Queue),
            ("topic", topic) => name(topic).map(Self::Topic),
            ("amq", rest) if let Some(queue) = rest.strip_prefix("queue/") => name(queue).map(Self::ExistingQueue),
            ("reply-queue", queue) if !queue.is_empty() => key(queue).map(Self::ExistingQueue),
            ("exchange", rest) => match rest.split_once('/').unwrap_or((rest, "")) {
                (exchange, "") => Ok(Self::Exchange { name: name(exchange)?, key: "".into() }),
                (exchange, key) => Ok(Self::Exchange { name: name(exchange)?, key: name(key)? }),
            },
            ("temp-queue", _) => Err(invalid("can only be the value of 'reply-to'")),
            _ => {
                let known = "/queue, /amq/queue, /topic, /exchange or /reply-queue";
                let detail = format!("'{}' does not begin with {known}", excerpt(bytes));
                Err(StompError::bad_request("Unknown destination", detail))
            }
        }
    }

    /// The exchange and the routing key. As in RabbitMQ, the setting replaces `amq.topic` wherever that is meant.
    pub fn route<'b>(&'b self, settings: &'b StompSettings) -> (&'b str, &'b str) {
        match self {
            Self::Queue(name) | Self::ExistingQueue(name) => ("", name),
            Self::Exchange { name, key } if name != TOPIC_EXCHANGE => (name, key),
            Self::Topic(key) | Self::Exchange { key, .. } => (&settings.topic_exchange, key),
        }
    }
}

/// Appends the escaped destination of a message that was published to this exchange with this routing key.
pub fn put_destination(out: &mut Vec<u8>, (exchange, key): (&[u8], &[u8])) {
    let (prefix, names): (&[u8], &[&[u8]]) = match (exchange, key) {
        ([], _) => (b"/queue", &[key]),
        _ if exchange == TOPIC_EXCHANGE.as_bytes() => (b"/topic", &[key]),
        (_, []) => (b"/exchange", &[exchange]),
        _ => (b"/exchange", &[exchange, key]),
    };
    out.extend_from_slice(prefix);
    for name in names {
        out.push(b'/');
        for piece in percent_encode(name, ENCODED_IN_NAMES) {
            put_escaped(out, piece.as_bytes());
        }
    }
}

/// What turns a message's `reply-to` into a destination. A value that is one already needs nothing.
pub fn reply_prefix(reply_to: &[u8]) -> &'static str {
    let prefixes = ["/exchange", "/topic", "/queue", "/amq/queue", "/reply-queue/"];
    if prefixes.iter().any(|prefix| reply_to.starts_with(prefix.as_bytes())) { "" } else { "/reply-queue/" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route_of(destination: &str) -> String {
        let settings = StompSettings { topic_exchange: "topics".into(), ..StompSettings::default() };
        match StompDestination::parse(destination.as_bytes()) {
            Ok(destination) => <[_; 2]>::from(destination.route(&settings)).join("|"),
            Err(error) => error.message.into(),
        }
    }

    #[test]
    fn each_kind_of_destination_has_its_route() {
        let cases = [
            ("jobs", "|jobs"),
            ("/queue/a%2Fb%20", "|a/b%20"),
            ("/amq/queue/jobs", "|jobs"),
            ("/reply-queue/a/b", "|a/b"),
            ("/topic/a.#", "topics|a.#"),
            ("/exchange/logs", "logs|"),
            ("/exchange/logs/", "logs|"),
            ("/exchange/logs/a%2Fb", "logs|a/b"),
        ];
        for (destination, route) in cases {
            assert_eq!(route_of(destination), route);
        }
    }

    #[test]
    fn a_destination_without_a_name_or_with_too_many_parts_is_refused() {
        let too_long = "x".repeat(256);
        for text in
            ["", "/queue", "/topic/", "/topic/a/b", "/exchange//k", "/exchange/x/k/", "/temp-queue/r", &too_long]
        {
            assert_eq!(route_of(text), "Invalid destination", "{text}");
        }
        for text in ["/", "a/b", "/amq/topic/a", "/queues/a"] {
            assert_eq!(route_of(text), "Unknown destination", "{text}");
        }
    }

    #[test]
    fn the_destination_of_a_message_is_percent_encoded_and_escaped() {
        let mut out = Vec::new();
        put_destination(&mut out, (b"a/b", "50%:ž\n".as_bytes()));
        assert_eq!(out, br"/exchange/a%2Fb/50%25\c%C5%BE%0A");
    }
}
