//! What the broker offers to clients of either version of AMQP in the handshake.

use crate::limits;

/// The default of the highest channel number that is offered in `connection.tune`.
pub const CHANNEL_MAX: u16 = 2047;
/// The default of the frame size that is offered in `connection.tune`.
pub const FRAME_MAX_BYTES: u32 = 128 << 10;
/// The largest `frame_max` that can be configured.
pub const LARGEST_FRAME_BYTES: u32 = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub struct AmqpSettings {
    /// With 0, the client has a free choice.
    pub channel_max: u16,
    pub frame_max: u32,
    pub heartbeat_seconds: u16,
    /// The largest frame that a client may send before the limits are agreed.
    pub initial_frame_max: u32,
    pub handshake_millis: u64,
    /// In AMQP 1.0, the most sessions of a connection, and the most links of a session.
    pub session_max: u16,
    pub link_max: u16,
}

impl Default for AmqpSettings {
    fn default() -> Self {
        Self {
            channel_max: CHANNEL_MAX,
            frame_max: FRAME_MAX_BYTES,
            heartbeat_seconds: limits::HEARTBEAT_SECONDS,
            initial_frame_max: FRAME_MAX_BYTES,
            handshake_millis: limits::HANDSHAKE_MILLIS,
            session_max: 64,
            link_max: 256,
        }
    }
}
