//! What dead-lettering does to a message: a new address, and its history in the `x-death` header.

use wire::amqp091::Properties;
use wire::value::{ArrayBuf, Table, TableBuf, Value};

use crate::catalog::DeadLetterRoute;
use crate::id::Millis;
use crate::message::{DEATHS_HEADER, Message};

const FIRST: [&str; 3] = ["x-first-death-exchange", "x-first-death-queue", "x-first-death-reason"];
const LAST: [&str; 3] = ["x-last-death-exchange", "x-last-death-queue", "x-last-death-reason"];

/// Why a message was dead-lettered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeathReason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl DeathReason {
    pub const ALL: [Self; 4] = [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }

    fn as_value(self) -> Value<'static> {
        Value::text(self.name())
    }
}

/// The message's deaths, the latest first. What a publisher has put into the header does not count.
fn history(message: &Message) -> impl Iterator<Item = Table<'_>> {
    message.has_died().then(|| message.deaths()).into_iter().flatten()
}

pub fn has_died_in(message: &Message, queue: &str) -> bool {
    history(message).any(|death| death.get("queue") == Some(Value::text(queue)))
}

/// The queues that the message has left since a client last rejected it. Going there again would be an endless loop.
pub fn cycle_queues(message: &Message) -> impl Iterator<Item = &[u8]> {
    let automatic = history(message).take_while(|death| death.get("reason") != Some(DeathReason::Rejected.as_value()));
    automatic.filter_map(|death| death.get("queue")?.as_string())
}

/// The message as it goes to the dead-letter exchange, with this death at the front of its history.
pub fn dead_letter_message(
    message: &Message,
    queue: &str,
    reason: DeathReason,
    route: &DeadLetterRoute,
    now: Millis,
) -> Message {
    let (exchange, routing_key) = message.address();
    let properties = message.properties();
    let queue = Value::text(queue);
    let reason = reason.as_value();
    let is_repeated = |death: &Table<'_>| death.get("queue") == Some(queue) && death.get("reason") == Some(reason);
    let latest = history(message).find(is_repeated).map_or_else(|| describe(message, queue, reason, now), count_again);
    let earlier = history(message).filter(|death| !is_repeated(death));
    let deaths: ArrayBuf = [latest.as_table()].into_iter().chain(earlier).map(Value::Table).collect();

    let facts = [Value::String(exchange), queue, reason];
    let first = FIRST.into_iter().zip(facts).filter(|_| !message.has_died());
    let changes: Vec<_> = [(DEATHS_HEADER, Value::Array(deaths.as_array()))]
        .into_iter()
        .chain(first)
        .chain(LAST.into_iter().zip(facts))
        .collect();
    let has_new_key = route.routing_key.is_some();
    let is_replaced =
        |name: &[u8]| has_new_key && name == b"BCC" || changes.iter().any(|(changed, _)| changed.as_bytes() == name);
    let mut headers: TableBuf = message.headers().iter().filter(|(name, _)| !is_replaced(name)).collect();
    for (name, value) in &changes {
        headers.push(name, *value);
    }

    let properties = Properties { headers: Some(headers.as_table()), expiration: None, ..properties };
    let address = (&*route.exchange, route.routing_key.as_deref().unwrap_or(routing_key));
    message.rewritten(address, &properties).into_dead(has_new_key)
}

/// The `x-death` entry for the first death in this queue for this reason.
fn describe(message: &Message, queue: Value<'_>, reason: Value<'_>, now: Millis) -> TableBuf {
    let (exchange, routing_key) = message.address();
    let copies = message.keys_in("CC").filter(|_| message.has_more_keys());
    let keys: ArrayBuf = [routing_key].into_iter().chain(copies).map(Value::String).collect();
    let expiration = message.properties().expiration.map(|text| ("original-expiration", Value::String(text)));
    let fields = [
        ("count", Value::I64(1)),
        ("reason", reason),
        ("queue", queue),
        ("time", Value::Timestamp(now / 1000)),
        ("exchange", Value::String(exchange)),
        ("routing-keys", Value::Array(keys.as_array())),
    ];
    fields.into_iter().chain(expiration).collect()
}

fn count_again(death: Table<'_>) -> TableBuf {
    let count = death.get("count").and_then(Value::as_integer).unwrap_or(0);
    death.with_replaced("count", Value::I64(count.saturating_add(1)))
}
