//! The whole catalog of a cluster as one value, and the form in which definitions travel between nodes.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Definition, ExchangeDefinition, Hosts, Members, PlacedQueue, VhostDefinition};
use crate::id::QueueId;

#[derive(Debug, Serialize, Deserialize)]
pub struct Image {
    pub(super) next_queue_id: u64,
    pub(super) members: Members,
    pub(super) hosts: Vec<(QueueId, Hosts)>,
    pub(super) definitions: Vec<Definition>,
}

/// The stored form, with what that leaves out because it does not outlive a restart.
#[derive(Serialize, Deserialize)]
enum Travelling<'a> {
    Stored { fields: &'a [u8], tracing: bool },
    Queue(PlacedQueue),
}

impl Serialize for Definition {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if let Self::Queue(queue) = self {
            return Travelling::Queue(queue.clone()).serialize(out);
        }
        let tracing = matches!(self, Self::Vhost(vhost) if vhost.tracing);
        Travelling::Stored { fields: self.encode().as_table().as_bytes(), tracing }.serialize(out)
    }
}

impl<'de> Deserialize<'de> for Definition {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Travelling::deserialize(input)? {
            Travelling::Queue(queue) => Ok(Self::Queue(queue)),
            Travelling::Stored { fields, tracing } => match Self::decode(fields) {
                Some(Self::Vhost(vhost)) => Ok(Self::Vhost(VhostDefinition { tracing, ..(*vhost).clone() }.into())),
                other => other.ok_or(de::Error::custom("not a definition")),
            },
        }
    }
}

impl Serialize for ExchangeDefinition {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        Definition::Exchange(self.clone().into()).serialize(out)
    }
}

impl<'de> Deserialize<'de> for ExchangeDefinition {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Definition::deserialize(input)? {
            Definition::Exchange(exchange) => Ok((*exchange).clone()),
            _ => Err(de::Error::custom("not an exchange")),
        }
    }
}
