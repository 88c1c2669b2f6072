//! Heartbeats in both directions. Any traffic counts as one.

use super::frame_output::FrameOutput;
use crate::id::Millis;

#[derive(Debug, Default)]
pub struct Heartbeat {
    /// 0 if the client wants none.
    interval_millis: u64,
    last_received: Millis,
    last_sent: Millis,
    sent_bytes: u64,
}

impl Heartbeat {
    pub fn new(seconds: u16, now: Millis) -> Self {
        Self { interval_millis: u64::from(seconds) * 1000, last_received: now, last_sent: now, sent_bytes: 0 }
    }

    pub fn received(&mut self, now: Millis) {
        self.last_received = now;
    }

    /// Whether the peer has missed two heartbeats.
    pub fn is_overdue(&self, now: Millis) -> bool {
        self.interval_millis > 0 && now - self.last_received > 2 * self.interval_millis
    }

    /// Sends a heartbeat after half an interval of silence.
    pub fn tick(&mut self, now: Millis, output: &mut FrameOutput) {
        if self.sent_bytes != output.socket.total_sent() {
            (self.sent_bytes, self.last_sent) = (output.socket.total_sent(), now);
        } else if self.interval_millis > 0
            && now - self.last_sent >= self.interval_millis / 2
            && output.socket.is_empty()
        {
            output.heartbeat();
        }
    }
}
