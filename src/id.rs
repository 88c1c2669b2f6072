//! Names and ids: how the parts of the broker refer to one another.
//!
//! No id is ever used twice, so a command that arrives late cannot reach the successor of what it was meant for.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::{fmt, ops};

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970, on a clock that never jumps while the broker runs. It drifts from the wall clock when that
/// is set, and each queue keeps a clock of its own.
pub type Millis = u64;

/// The deadline of something that is not due at any time.
pub const NEVER: Millis = u64::MAX;

/// A shard's index within its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub u16);

impl ShardId {
    /// The shard that puts all changes of the catalog in order.
    pub const WRITER: Self = Self(0);

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn all(count: usize) -> impl Iterator<Item = Self> {
        (0..count as u16).map(Self)
    }
}

/// Identifies a queue. A queue that is deleted and declared again gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u64);

/// Identifies a member of a cluster. A node that comes back without its data directory gets a new id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u16);

/// Identifies a member of a Raft group by its node and a generation. A node that leaves a group and joins it again gets
/// a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaId(pub u64);

impl ReplicaId {
    pub fn new(node: NodeId, generation: u64) -> Self {
        Self(generation << 16 | u64::from(node.0))
    }

    pub fn node(self) -> NodeId {
        NodeId(self.0 as u16)
    }

    pub fn generation(self) -> u64 {
        self.0 >> 16
    }
}

/// A queue's id and its shard, which is all that sending it a command takes. Sorting handles groups them by shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueHandle {
    pub shard: ShardId,
    pub id: QueueId,
}

/// Identifies a client's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId {
    pub shard: ShardId,
    /// The index in the shard's table of connections, which later connections reuse.
    pub slot: u32,
    /// Tells apart the connections that have had this slot.
    pub serial: u64,
}

impl ConnectionId {
    /// The id under which the connection itself gets answers, which is session number 0.
    pub fn as_session(self) -> SessionId {
        SessionId { shard: self.shard, slot: self.slot, number: 0, serial: self.serial }
    }
}

/// Identifies a session, which is one ordered sequence of a client's work. In AMQP 0-9-1 a session is a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId {
    pub shard: ShardId,
    /// The slot of the session's connection.
    pub slot: u32,
    pub number: u16,
    /// Tells apart the sessions that have had this slot and number.
    pub serial: u64,
}

/// The name of a vhost, user, exchange or queue. It hashes as bytes, so tables of names can be searched with the bytes
/// from the wire.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(Arc<str>);

impl Name {
    /// A name without line breaks, which RabbitMQ drops from the names of exchanges and queues.
    pub fn without_line_breaks(name: &str) -> Self {
        if name.contains(['\r', '\n']) { name.replace(['\r', '\n'], "").as_str().into() } else { name.into() }
    }

    /// Like [`Name::without_line_breaks`], but shares the bytes if it can.
    pub fn into_without_line_breaks(self) -> Self {
        if self.contains(['\r', '\n']) { Self::without_line_breaks(&self) } else { self }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl ops::Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(input).map(Self)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
