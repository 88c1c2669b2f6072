//! The figures that only a stream has.

use crate::catalog::StreamSettings;
use crate::command::StreamBounds;
use crate::id::Millis;

#[derive(Debug)]
pub struct StreamFacts {
    pub bounds: StreamBounds,
    pub segments: usize,
    /// The deliveries that consumers of AMQP have yet to settle.
    pub unsettled: usize,
    /// When the first and the last chunk were written, by the wall clock.
    pub first_timestamp: Option<Millis>,
    pub last_timestamp: Option<Millis>,
    pub settings: StreamSettings,
}
