//! Format levels, by which nodes of different versions agree on what they may store and send.

use std::fmt;

/// The version of what nodes store and send to each other. A node can decode everything up to its own level. A
/// cluster's level is the highest that all its members have supported at one time, and it uses nothing above that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FormatLevel(pub u16);

impl FormatLevel {
    pub const FIRST: Self = Self(1);
    /// From this level on, a cluster serves AMQP 1.0.
    pub const WITH_AMQP10: Self = Self(3);
    /// From this level on, a cluster has streams.
    pub const WITH_STREAMS: Self = Self(4);
    /// From this level on, a cluster serves MQTT.
    pub const WITH_MQTT: Self = Self(5);
    /// The level of this version of springhare.
    pub const LATEST: Self = Self(5);
}

impl Default for FormatLevel {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for FormatLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
