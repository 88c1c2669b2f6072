//! The addresses of sources and targets, in both of RabbitMQ's formats.

use crate::catalog::DEFAULT_EXCHANGE;
use crate::client::FirstUse;
use crate::id::Name;
use crate::limits;
use crate::message::amqp10::{QUEUES_PREFIX, quote, unquote};

pub const MANAGEMENT: &str = "/management";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A queue that must exist.
    Queue(Name),
    Exchange {
        name: Name,
        key: Name,
    },
    /// A queue that is declared if it does not exist. This and the next are of the deprecated version 1.
    DeclaredQueue(Name),
    /// Without a key, the subject of each message is its key. As a source, this binds a new queue.
    Version1Exchange {
        name: Name,
        key: Option<Name>,
    },
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        if text.starts_with(QUEUES_PREFIX) || text.starts_with("/exchanges/") {
            return Self::parse_version_2(text);
        }
        let name = |part: &str| {
            Some(part.replace("%2F", "/")).filter(|it| it.len() <= limits::NAME_BYTES).map(|it| Name::from(&*it))
        };
        let queue = |part| name(part).filter(|name| !name.is_empty());
        let exchange = |part| if part == DEFAULT_EXCHANGE { Some(Name::default()) } else { name(part) };
        Some(match Vec::from_iter(text.splitn(5, '/'))[..] {
            [part] | ["", "queue", part] => Self::DeclaredQueue(queue(part)?),
            ["", "amq", "queue", part] => Self::Queue(queue(part)?),
            ["", "queue"] => Self::Version1Exchange { name: Name::default(), key: None },
            ["", "exchange", part] => Self::Version1Exchange { name: exchange(part)?, key: None },
            ["", "exchange", part, key] => Self::Version1Exchange { name: exchange(part)?, key: Some(name(key)?) },
            ["", "topic", key] => Self::Version1Exchange { name: "amq.topic".into(), key: Some(name(key)?) },
            _ => return None,
        })
    }

    /// Only this format may stand in a message's `to`.
    pub fn parse_version_2(text: &str) -> Option<Self> {
        let name = |part| Some(Name::from(&*unquote(part)?));
        let mut parts = text.strip_prefix('/')?.split('/');
        let (kind, first) = (parts.next()?, name(parts.next().filter(|part| !part.is_empty())?)?);
        match (kind, parts.next(), parts.next()) {
            ("queues", None, _) => Some(Self::Queue(first)),
            ("exchanges", key, None) if first.as_str() != DEFAULT_EXCHANGE => {
                Some(Self::Exchange { name: first, key: name(key.unwrap_or_default())? })
            }
            _ => None,
        }
    }

    pub fn of_queue(name: &str) -> String {
        format!("{QUEUES_PREFIX}{}", quote(name.as_bytes()))
    }

    /// The exchange and, if the address has one, the routing key of the messages that are sent to it.
    pub fn route(&self) -> (&str, Option<&str>) {
        match self {
            Self::Queue(queue) | Self::DeclaredQueue(queue) => ("", Some(queue)),
            Self::Exchange { name, key } => (name, Some(key)),
            Self::Version1Exchange { name, key } => (name, key.as_deref()),
        }
    }

    pub fn first_use(&self) -> FirstUse<'_> {
        let (exchange, key) = self.route();
        FirstUse::Publish { exchange: exchange.as_bytes(), routing_key: key.unwrap_or_default().as_bytes() }
    }
}
