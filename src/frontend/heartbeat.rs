//! Heartbeats in both directions. Any traffic counts as one.

use super::SocketOutput;
use crate::id::Millis;

#[derive(Debug, Default)]
pub struct Heartbeat {
    /// How long we may be silent, and how long the peer may be. 0 means for ever.
    own_silence_millis: u32,
    peer_silence_millis: u32,
    last_received: Millis,
    last_sent: Millis,
    sent_bytes: u64,
}

impl Heartbeat {
    pub fn new(own_silence_millis: u32, peer_silence_millis: u32, now: Millis) -> Self {
        Self { own_silence_millis, peer_silence_millis, last_received: now, last_sent: now, sent_bytes: 0 }
    }

    pub fn received(&mut self, now: Millis) {
        self.last_received = now;
    }

    /// Whether the peer has been silent for too long.
    pub fn is_overdue(&self, now: Millis) -> bool {
        self.peer_silence_millis > 0 && now - self.last_received > self.peer_silence_millis.into()
    }

    /// Whether the caller must send a heartbeat now.
    pub fn is_due(&mut self, now: Millis, output: &SocketOutput) -> bool {
        if self.sent_bytes != output.total_sent() {
            (self.sent_bytes, self.last_sent) = (output.total_sent(), now);
        }
        self.own_silence_millis > 0 && now - self.last_sent >= self.own_silence_millis.into() && output.is_empty()
    }
}
