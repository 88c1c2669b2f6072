//! RabbitMQ's addresses for queues and exchanges.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn of_queue(name: &str) -> String {
    format!("/queues/{}", utf8_percent_encode(name, RESERVED))
}

/// The default exchange has no address, so there the key names a queue.
pub fn of_target(exchange: &str, routing_key: &str) -> String {
    match [exchange, routing_key].map(|part| utf8_percent_encode(part, RESERVED)) {
        _ if exchange.is_empty() => of_queue(routing_key),
        [exchange, _] if routing_key.is_empty() => format!("/exchanges/{exchange}"),
        [exchange, key] => format!("/exchanges/{exchange}/{key}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_keys_are_percent_encoded() {
        assert_eq!(of_target("a/b", "eu.é #"), "/exchanges/a%2Fb/eu.%C3%A9%20%23");
        assert_eq!(of_target("logs", ""), "/exchanges/logs");
        assert_eq!(of_target("", "q/1"), "/queues/q%2F1");
    }
}
