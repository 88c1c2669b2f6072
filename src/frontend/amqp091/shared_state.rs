//! What the channels of one connection all use.

use super::frame_output::FrameOutput;
use crate::client::{Client, MemoryAllowance};
use crate::limits;

/// The extensions that the client has announced.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    pub authentication_failure_close: bool,
    pub consumer_cancel_notify: bool,
    pub connection_blocked: bool,
}

#[derive(Debug)]
pub struct SharedState {
    pub client: Client,
    pub output: FrameOutput,
    pub capabilities: Capabilities,
    /// The bodies that the channels have begun to receive, and not finished.
    pub unfinished_bodies: MemoryAllowance,
}

impl SharedState {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            output: FrameOutput::default(),
            capabilities: Capabilities::default(),
            unfinished_bodies: MemoryAllowance::new(limits::UNFINISHED_BODY_BYTES, "unfinished messages"),
        }
    }

    /// Whether the client has left more replies unread than it may. Deliveries have a bound of their own.
    #[inline]
    pub fn has_too_many_unread_replies(&self) -> bool {
        self.output.socket.len() > limits::UNSENT_REPLY_BYTES + self.client.undelivered_bytes()
    }
}
