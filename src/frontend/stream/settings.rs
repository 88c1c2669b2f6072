//! What the broker offers to clients of the stream protocol, and where it tells them to connect.

use crate::catalog::StreamAddresses;
use crate::limits;

#[derive(Clone, Debug)]
pub struct StreamPortSettings {
    /// The frame size that Tune offers.
    pub frame_max: u32,
    pub heartbeat_seconds: u16,
    pub handshake_millis: u64,
    pub advertised: StreamAddresses,
}

impl Default for StreamPortSettings {
    fn default() -> Self {
        Self {
            frame_max: 1 << 20,
            heartbeat_seconds: limits::HEARTBEAT_SECONDS,
            handshake_millis: limits::HANDSHAKE_MILLIS,
            advertised: StreamAddresses::default(),
        }
    }
}
